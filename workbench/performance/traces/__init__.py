"""Recorded traffic, read from the files that people have."""
