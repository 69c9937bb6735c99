"""The sections of the Speed page."""
