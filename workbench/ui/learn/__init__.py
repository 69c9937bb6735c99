"""The Learn page: what is shown to a room."""
