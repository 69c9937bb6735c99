"""Statistics over results. Nothing here does I/O."""
