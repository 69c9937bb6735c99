"""An attention backend for each variant that can run on this machine."""

from dataclasses import dataclass, replace

from workbench.catalog import Gpu, Model
from workbench.core import remedies
from workbench.core.dtypes import is_plain
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.memory.backend_refusals import backend_refusal
from workbench.memory.backends import Selection, needs_flashinfer
from workbench.memory.settings import select_backends


@dataclass(frozen=True)
class Backends:
    model: Model | None
    gpu: Gpu
    release: Version
    flashinfer_obstacle: str | None

    def pin(self, flags: VllmFlags, compared: list[VllmFlags]) -> str | None:
        """The backend to name, or None to let vLLM choose. `compared` should all share one."""
        if flags.attention_backend:
            return flags.attention_backend
        # The 8-bit cache is what is being judged, so it keeps its kernel if it can.
        every = sorted([*compared, flags], key=lambda f: is_plain(f.kv_cache_dtype))
        usable = [self._usable(each) for each in every]
        shared = next((name for name in usable[0] if all(name in own for own in usable)), None)
        if shared:
            return None if all(self.default(each) == shared for each in every) else shared
        own = next(iter(self._usable(flags)), None)
        return None if own == self.default(flags) else own

    def obstacle(self, flags: VllmFlags) -> str | None:
        """Why these flags cannot run, with the remedy."""
        if self._lacks_kernels(flags.attention_backend or self.default(flags)):
            way_out = "Or leave --attention-backend out. " * bool(flags.attention_backend)
            return (
                f"on the {self.gpu.name} it needs the FlashInfer backend, but "
                f"{self.flashinfer_obstacle}. {remedies.FLASHINFER} {way_out}"
            ).strip()
        if not flags.attention_backend and not self._usable(flags) and self.flashinfer_obstacle:
            # vLLM's first choice may be refused too, where FlashInfer would have served.
            wanted = replace(self, flashinfer_obstacle=None).pin(flags, [])
            if wanted:
                return self.obstacle(replace(flags, attention_backend=wanted))
        refused = backend_refusal(self.model, self.gpu, flags, self.release)
        return refused.text if refused else None

    def note(self, flags: VllmFlags, asked: VllmFlags) -> str | None:
        """Says so where `flags` run on another backend than the user's own flags would."""
        used, usual = flags.attention_backend or self.default(flags), self.default(asked)
        if asked.attention_backend or used == usual:
            return None
        if self._lacks_kernels(usual):
            why = f"On this machine {self.flashinfer_obstacle}. {remedies.FLASHINFER}"
        elif flags.attention_backend:
            why = "One backend for all variants keeps the kernel's difference out of the result."
        else:
            why = "The vision tower was left out, as the prompts are text."
        return f"ran on {used}, where vLLM in production would choose {usual}. {why}"

    def default(self, flags: VllmFlags) -> str:
        return self._unnamed(flags).backend

    def _unnamed(self, flags: VllmFlags) -> Selection:
        unnamed = replace(flags, attention_backend=None)
        return select_backends(self.model, self.gpu, unnamed, self.release)

    def _usable(self, flags: VllmFlags) -> list[str]:
        return [name for name in self._unnamed(flags).nameable if not self._lacks_kernels(name)]

    def _lacks_kernels(self, backend: str) -> bool:
        return self.flashinfer_obstacle is not None and needs_flashinfer(backend)
