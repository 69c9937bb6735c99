"""Timing vLLM servers under a load."""
