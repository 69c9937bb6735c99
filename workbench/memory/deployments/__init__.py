"""Deployment files as people keep them: read without running anything, and edited in place."""
