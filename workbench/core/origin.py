"""Where a figure comes from. It is stored and shown with every figure."""

from typing import Literal

Origin = Literal["measured", "emulated", "predicted", "imported", "published"]
