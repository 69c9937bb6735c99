"""A conversation with several variants side by side, one turn at a time."""
