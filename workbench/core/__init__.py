"""The types that every part shares, and plumbing for text and files."""
