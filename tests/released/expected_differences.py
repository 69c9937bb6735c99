"""Where plans and predictions may differ from the released ones, and why.

Each entry is a pattern searched for in `question | model | GPU | release | settings`, a pattern for
the whole of a field's path, and the reason.
"""

EXPECTED = []
