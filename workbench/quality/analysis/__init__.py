"""Statistics, tasks and the verdict. Nothing here does I/O."""
