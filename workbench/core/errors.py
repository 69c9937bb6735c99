"""Errors whose message is written for the user, and shown without a traceback."""


class WorkbenchError(Exception):
    """Work that failed. Commands exit 1."""


class InputError(WorkbenchError, ValueError):
    """Input that cannot be used. Commands exit 2."""
