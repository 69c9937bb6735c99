"""What a form needs to ask for a speed experiment. It loads the engines' settings."""

from workbench.catalog import gpu_names
from workbench.performance.break_even import EAGER_NOTE
from workbench.performance.measure.spec import DEFAULT_CONCURRENCIES, SpeedSpec, sent_as

__all__ = ["DEFAULT_CONCURRENCIES", "EAGER_NOTE", "SpeedSpec", "gpu_names", "sent_as"]
