"""At which context lengths vLLM starts."""

from collections.abc import Iterator
from functools import cached_property

from workbench.core.notes import Note
from workbench.memory.faults import Circumstances, findings
from workbench.memory.setup import Setup
from workbench.memory.sizing import Sizing


class Start(Sizing):
    """A sizing whose lengths count every start-up check, and not only the room in the cache."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.flags.max_model_len == -1:
            # Where the estimate leaves no room, the high end of its range still may.
            held = self.held_tokens(self.num_blocks) or self.held_tokens(self.blocks_high)
            self.max_model_len = held or self.settings.max_model_len

    def _obstacles(self) -> Iterator[Note]:
        yield from super()._obstacles()
        # A refusal that is worked out may be the same fault, with this set-up's own figures.
        if not self.refusals:
            yield from self._known_stops

    @cached_property
    def _known_stops(self) -> list[Note]:
        return [each.note for each in findings(Circumstances.of(self.setup, None)) if each.stops]

    def held_tokens(self, blocks: int) -> int:
        """The longest request that a pool of this many blocks holds."""
        limit, auto = self.settings.limit, self.setup.flags.max_model_len == -1
        most = limit.default_tokens if auto else limit.accepted_tokens
        return self.layout.longest_request(self._usable(blocks), most)

    def longest_context(self, cautious: bool = False) -> int:
        """The longest `--max-model-len` that starts with the other flags as they are, or 0.

        `cautious` asks for one that starts even at the low end of the range.
        """
        tokens = self.held_tokens(self.blocks_low if cautious else self.num_blocks)
        if not tokens:
            return 0
        trial = Start(self.setup.with_flags(max_model_len=tokens))
        return tokens if (trial.surely_fits if cautious else trial.starts) else 0

    @property
    def starts(self) -> bool:
        """It starts if the estimate of the pool is right."""
        return self.verdict != "fails" and not any(self._shortages(self.num_blocks))

    @cached_property
    def _risks(self) -> list[Note]:
        # With `auto`, vLLM shortens the context itself, as long as some request has room.
        adapts = self.setup.flags.max_model_len == -1 and self.held_tokens(self.blocks_low)
        shortages = self._shortages(self.blocks_low)
        return [note for note in shortages if not (adapts and note.code == "context")]
