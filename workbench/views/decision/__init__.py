"""Cost charts and reports."""
