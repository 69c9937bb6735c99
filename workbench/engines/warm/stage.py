"""All the variants of a conversation, open at once where they fit, and else in turn."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

from workbench.core.progress import Progress
from workbench.engines.arms import ArmsEngine
from workbench.engines.base import Engine, Needs, Session
from workbench.engines.growth import Growth
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm import streaming
from workbench.engines.vllm.engine import VllmEngine
from workbench.engines.vllm.server import fit_together
from workbench.engines.vllm.session import VllmSession


class Stage:
    def __init__(self, spec: EngineSpec, engine: Engine, progress: Progress) -> None:
        self.engine = engine
        self.variants = spec.parsed_variants
        self.tokenizer, self.limit_tokens = engine.prepare(self.variants, progress)
        self._settings = _settings(spec)
        self._open: tuple[Needs, list[Session]] | None = None

    def serves(self, spec: EngineSpec) -> bool:
        return _settings(spec) == self._settings

    def open_all(self, needs: Needs, progress: Progress) -> list[Session] | None:
        """None where the variants must take turns. The next call finds them still open."""
        if self._open and self._open[0] == needs and all(map(_is_up, self._open[1])):
            return self._open[1]
        self._open = None
        if not self._fits(needs):
            return None
        sessions = [self.open(position, needs, progress) for position in range(len(self.variants))]
        # Another program may have left less room than was planned.
        if not all(map(_is_up, sessions)):
            return None
        self._open = needs, sessions
        return sessions

    def open(self, position: int, needs: Needs, progress: Progress) -> Session:
        return self.engine.open(self.variants[position], needs, progress, position)

    def _fits(self, needs: Needs) -> bool:
        engine = self.engine
        if engine.name == "torch":
            # It holds one checkpoint, in one dtype.
            dtypes = {variant.model_dtype for variant in self.variants}
            return len(dtypes) == 1 and not isinstance(engine, ArmsEngine)
        launches = []
        for position, variant in enumerate(self.variants):
            own = engine.part_at(position).engine if isinstance(engine, ArmsEngine) else engine
            if isinstance(own, VllmEngine):
                launches.append(own.launcher.launch(replace(variant, model=None), needs))
        return fit_together(launches)


def stream(
    sessions: Sequence[Any], prompt: list[int], max_tokens: int, seed: int | None
) -> Generator[list[Growth], None, None]:
    """Each step's new tokens, from sessions of one engine. Without a seed they are greedy."""
    if isinstance(sessions[0], VllmSession):
        return streaming.stream(sessions, prompt, max_tokens, seed)
    # torch is slow to import, and of no use to servers.
    from workbench.engines.torch.streaming import stream as in_torch

    return in_torch(sessions, prompt, max_tokens, seed)


def _settings(spec: EngineSpec) -> str:
    return spec.model_dump_json(include=set(EngineSpec.model_fields) - {"name"})


def _is_up(session: Session) -> bool:
    server = session.server if isinstance(session, VllmSession) else None
    return server is None or server.process.running
