"""Speed charts and tables."""
