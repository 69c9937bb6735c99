"""A transformers model with FP8 emulated by vLLM's rules. Only the worker imports this."""
