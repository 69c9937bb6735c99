"""The engines that the worker keeps warm between jobs."""

from typing import TYPE_CHECKING

from workbench.core.errors import InputError
from workbench.engines.arms import ArmsEngine, Part
from workbench.engines.base import Engine
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.attached import AttachedEngine
from workbench.engines.vllm.engine import VllmEngine
from workbench.engines.vllm.server import WarmServers
from workbench.engines.vllm.session import VllmSession
from workbench.engines.warm.stage import Stage

if TYPE_CHECKING:
    from workbench.engines.torch.engine import TorchEngine
    from workbench.engines.torch.session import TorchSession


class EnginePool:
    """Holds vLLM servers or one torch model, never both, since they share the device."""

    def __init__(self) -> None:
        self.servers = WarmServers()
        # Several for an experiment on several checkpoints, of which one at a time is loaded.
        self._torches: list[TorchEngine] = []
        # A conversation's servers, checked and open, until other work needs the device.
        self.stage: Stage | None = None

    def engine(self, spec: EngineSpec) -> Engine:
        if spec.engine == "vllm":
            return self.vllm(spec)
        return self.torch(spec) if _is_whole(spec) else self._torch_arms(spec)

    def vllm(self, spec: EngineSpec) -> VllmEngine | AttachedEngine | ArmsEngine[VllmSession]:
        if _is_whole(spec):
            return self._one_vllm(spec)
        engines = [(at, part.model, self._one_vllm(part)) for at, part in spec.parts()]
        return ArmsEngine([Part(model, at, each, check=each.check) for at, model, each in engines])

    def _one_vllm(self, spec: EngineSpec) -> VllmEngine | AttachedEngine:
        if spec.urls:
            return AttachedEngine(spec)
        self._release_torch()
        return VllmEngine(spec, self.servers)

    def torch(self, spec: EngineSpec) -> "TorchEngine":
        from workbench.engines.torch.engine import TorchEngine

        self.servers.release()
        held = next((e for e in self._torches if e.holds(spec.model, spec.trust_remote_code)), None)
        self._release_torch(but=held)
        self._torches = [held or TorchEngine(spec.model, spec.trust_remote_code)]
        return self._torches[0]

    def _torch_arms(self, spec: EngineSpec) -> "ArmsEngine[TorchSession]":
        """The baseline's output head outlives its model, so KL stays exact across checkpoints."""
        from workbench.engines.torch.engine import TorchEngine

        # Whether each fits is judged with nothing else loaded.
        self.release()
        parts = spec.parts()
        self._torches = [TorchEngine(part.model, spec.trust_remote_code) for _, part in parts]
        sizes = {each.model: each.blueprint.text_config.vocab_size for each in self._torches}
        if len(set(sizes.values())) > 1:
            listed = " and ".join(f"{size:,} in {model}" for model, size in sizes.items())
            raise InputError(
                f"The checkpoints' tokenizers differ in size: {listed}. Variants are compared "
                "token by token, so they must be checkpoints of one model."
            )
        engines = zip(parts, self._torches, strict=True)
        return ArmsEngine([Part(e.model, at, e, step_aside=e.close) for (at, _), e in engines])

    def warm(self) -> list[str]:
        """What is loaded, in words."""
        loaded = [f"{each.model} in torch" for each in self._torches if each.loaded]
        loaded += [f"{server.launch.model} in vLLM" for server in self.servers.servers]
        return loaded or ["a conversation's connections"] * bool(self.stage)

    def release(self) -> None:
        self.servers.release()
        self._release_torch()

    def _release_torch(self, but: "TorchEngine | None" = None) -> None:
        self.stage = None
        for engine in self._torches:
            if engine is not but:
                engine.close()
        self._torches = []


def _is_whole(spec: EngineSpec) -> bool:
    """Whether one plain engine can run all its variants."""
    return "" not in spec.urls and not any(variant.model for variant in spec.parsed_variants)
