"""Workloads, the runner and background jobs."""
