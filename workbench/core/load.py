"""The requests that a server is asked to carry, whether predicted or timed."""

from dataclasses import dataclass

from workbench.core.errors import InputError

DEFAULT_ACCEPTANCE_RATE = 0.7
MAX_TOKENS = 2**24
MAX_CONCURRENCY = 2**16


@dataclass(frozen=True)
class Load:
    """Each of `concurrency` clients sends its next request as the last one ends."""

    input_len: int
    output_len: int
    concurrency: int = 1
    # With speculation: the chance that a draft token is accepted, given that those before it were.
    acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE

    def __post_init__(self) -> None:
        limits = {"input_len": MAX_TOKENS, "output_len": MAX_TOKENS, "concurrency": MAX_CONCURRENCY}
        for name, limit in limits.items():
            value = getattr(self, name)
            if not 1 <= value <= limit or value != int(value):
                option = name.replace("_", "-")
                raise InputError(f"--{option} must be a count from 1 to {limit:,}, not {value}.")
        if not 0 <= self.acceptance_rate <= 1:
            raise InputError(f"--acceptance-rate must be from 0 to 1, not {self.acceptance_rate}.")

    @property
    def total_len(self) -> int:
        return self.input_len + self.output_len

    @property
    def mean_context(self) -> float:
        return self.input_len + self.output_len / 2
