"""A comparison as tables, charts and the token view."""
