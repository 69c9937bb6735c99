"""A plan as text, HTML and charts."""
