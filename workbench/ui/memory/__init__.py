"""The sections of the Memory page."""
