"""What a running server has seen, from its metrics or its log."""
