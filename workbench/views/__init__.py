"""Figures, the token view and reports, shared by pages and notebooks."""
