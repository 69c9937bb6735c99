"""The attention backend that vLLM takes for each layer, read from the backend table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from workbench.catalog import Gpu, Model
from workbench.catalog.backend_table import Row, Table, find_row, table_for
from workbench.core import notes, releases
from workbench.core.dtypes import find_dtype
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.attention_needs import Ask, asks
from workbench.memory.kernel_limits import kernel_failure

NO_BACKEND = "no attention backend"
_ADA = 8.9


def generation(gpu: Gpu) -> int:
    """The major compute capability. An unknown card is planned as Ada."""
    return int(gpu.compute_capability or _ADA)


def needs_flashinfer(backend: str) -> bool:
    return "FLASHINFER" in backend


class Pick(NamedTuple):
    """What vLLM does for one kind of layer."""

    ask: Ask
    backend: str | None  # None where the selector passes none
    failure: Note | None = None  # what stops that backend after the selector

    @property
    def starts(self) -> bool:
        return self.backend is not None and self.failure is None


@dataclass(frozen=True)
class Selection:
    """vLLM's choice of backends for a set-up. Get one from `settings.select_backends`."""

    model: Model | None
    gpu: Gpu
    flags: VllmFlags
    version: Version
    dtype: str
    asked_kv_dtype: str  # by the flags or the checkpoint, and perhaps auto

    @property
    def in_table(self) -> bool:
        """The table is of NVIDIA's selector, which DeepSeek-V4 and plug-ins' dtypes go round."""
        known = self.asked_kv_dtype == "auto" or find_dtype(self.asked_kv_dtype) is not None
        own_backends = self.model is not None and self.model.has_compressed_attention
        return self.gpu.vendor == "nvidia" and known and not own_backends

    @property
    def table(self) -> Table:
        return table_for(self.version)

    @cached_property
    def picks(self) -> list[Pick]:
        every = asks(self.model, self.flags, self.version, self.asked_kv_dtype)
        return [self.pick(ask) for ask in every] if self.in_table else []

    @property
    def blocked(self) -> Pick | None:
        """The first kind of layer that keeps vLLM from starting."""
        return next((pick for pick in self.picks if not pick.starts), None)

    @property
    def backend(self) -> str:
        """The one that is named, else that of the layers which hold the most cache."""
        if self.flags.attention_backend:
            return self.flags.attention_backend
        if not self.in_table:
            return self._assumed_backend()
        return (self.picks[0].backend if self.picks else None) or NO_BACKEND

    @property
    def kv_dtype(self) -> str:
        """As vLLM rewrites it for the model and the backend. It may still be auto."""
        rewritten = self._row(self.picks[0].ask).stored_as if self.picks else {}
        row = find_dtype(rewritten.get(self.backend))
        return row.name if row else self.asked_kv_dtype

    @cached_property
    def nameable(self) -> list[str]:
        """The backends that start when `--attention-backend` names them, in vLLM's order."""
        own = [pick.ask for pick in self.picks if not pick.ask.draft]
        if not own:
            return [self.backend] * (self.backend != NO_BACKEND)
        row = self._row(own[0])
        return [
            name
            for name in row.backends + row.by_name
            if all(self.pick(ask._replace(named=name)).starts for ask in own)
        ]

    def pick(self, ask: Ask) -> Pick:
        if ask.named in self.table.not_asked:
            return Pick(ask, ask.named)
        row = self._row(ask)
        passing = [ask.named] if ask.named in row.backends + row.by_name else []
        if not ask.named:
            passing = [name for name in row.backends if self._is_tried_unasked(name)]
        backend = next((name for name in passing if name and self._is_within_limits(name)), None)
        if backend is None:
            return Pick(ask, None)
        failure = kernel_failure(backend, ask.need, self.gpu, self.version)
        if not failure and backend in row.stopped:
            failure = notes.stop(
                "no_backend.stopped",
                "On the {gpu}, vLLM {version} takes the {backend} backend, which stops with "
                "“{words}”.",
                gpu=self.gpu.name,
                version=self.version,
                backend=backend,
                words=row.stopped[backend],
            )
        return Pick(ask, backend, failure)

    def on_capability(self, capability: float) -> "Selection":
        return replace(self, gpu=replace(self.gpu, compute_capability=capability))

    def _row(self, ask: Ask) -> Row:
        return find_row(self.table, self.gpu.compute_capability or _ADA, ask.need)

    def _is_tried_unasked(self, backend: str) -> bool:
        """Before its selector had a list of backends to go through, vLLM fell back on Triton."""
        if self.version >= releases.BACKEND_FLAG:
            return True
        return backend != "FLEX_ATTENTION" and (
            backend != "FLASHINFER" or generation(self.gpu) == 10
        )

    def _is_within_limits(self, backend: str) -> bool:
        limits, size = self.table.limits[backend], self._block_size()
        divides = size is None or any(size % step == 0 for step in limits.block_steps)
        return divides and self.dtype in limits.dtypes

    def _block_size(self) -> int | None:
        """`--block-size`, unless the release replaces it for this model before the selector."""
        model, version = self.model, self.version
        if model and model.has_latent_attention and version < releases.ANY_BLOCK_SIZE:
            return None
        if model and model.has_recurrent_layers and version < releases.STATE_BLOCK_AFTER_SELECTOR:
            return None
        return self.flags.block_size

    def _assumed_backend(self) -> str:
        model, row = self.model, find_dtype(self.asked_kv_dtype)
        if model and model.has_compressed_attention:
            sm120 = generation(self.gpu) == 12
            return "FLASHINFER_MLA_SPARSE_DSV4" if sm120 else "FLASHMLA_SPARSE_DSV4"
        if model and model.has_latent_attention:
            return "FLASHMLA_SPARSE" if model.architecture.latent.index_topk else "TRITON_MLA"
        return row.backend if row and row.backend else "TRITON_ATTN"
