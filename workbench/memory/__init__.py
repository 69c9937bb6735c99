"""Does it fit? The plan, its fixes, and reading commands and logs. Nothing here does I/O."""
