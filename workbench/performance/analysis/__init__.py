"""What timings show. Nothing here does I/O."""
