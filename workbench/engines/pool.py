"""The engines that the worker keeps warm between jobs."""

from typing import TYPE_CHECKING

from workbench.engines.base import Engine
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.attached import AttachedEngine
from workbench.engines.vllm.engine import VllmEngine
from workbench.engines.vllm.server import WarmServers

if TYPE_CHECKING:
    from workbench.engines.torch.engine import TorchEngine


class EnginePool:
    """Holds vLLM servers or one torch model, never both, since they share the device."""

    def __init__(self) -> None:
        self.servers = WarmServers()
        self._torch: TorchEngine | None = None

    def engine(self, spec: EngineSpec) -> Engine:
        return self.torch(spec) if spec.engine == "torch" else self.vllm(spec)

    def vllm(self, spec: EngineSpec) -> VllmEngine | AttachedEngine:
        if spec.urls:
            return AttachedEngine(spec)
        self._release_torch()
        return VllmEngine(spec, self.servers)

    def torch(self, spec: EngineSpec) -> "TorchEngine":
        from workbench.engines.torch.engine import TorchEngine

        self.servers.release()
        if self._torch is None or not self._torch.holds(spec.model, spec.trust_remote_code):
            self._release_torch()
            self._torch = TorchEngine(spec.model, spec.trust_remote_code)
        return self._torch

    def warm(self) -> list[str]:
        """What is loaded, in words."""
        loaded = [f"{self._torch.model} in torch"] if self._torch and self._torch.loaded else []
        return loaded + [f"{server.launch.model} in vLLM" for server in self.servers.servers]

    def release(self) -> None:
        self.servers.release()
        self._release_torch()

    def _release_torch(self) -> None:
        if self._torch:
            self._torch.close()
        self._torch = None
