"""The two engines: vLLM servers, and FP8 emulation in torch."""
