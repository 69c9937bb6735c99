"""vLLM servers, launched or already running, over HTTP."""
