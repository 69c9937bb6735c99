"""Each margin's default and limits, for commands and forms. It loads no heavy library."""

from workbench.quality.analysis.margin_choices import MARGINS

__all__ = ["MARGINS"]
