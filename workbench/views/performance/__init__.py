"""Speed charts."""
