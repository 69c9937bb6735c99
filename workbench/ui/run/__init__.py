"""The sections of the Run page."""
