"""Reading `vllm serve` commands and start-up logs."""
