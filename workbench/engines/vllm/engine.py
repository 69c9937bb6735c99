"""The vLLM engine: a server of our own for each variant."""

import contextlib
from pathlib import Path

from workbench import catalog
from workbench.engines.base import Load, Resolved
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Tokenizer
from workbench.engines.vllm.arguments import check_not_reserved
from workbench.engines.vllm.launcher import require_launcher
from workbench.engines.vllm.launches import Launcher
from workbench.engines.vllm.server import Server, WarmServers
from workbench.engines.vllm.session import VllmSession, prefix_caching_of, scoring_of
from workbench.errors import InputError, WorkbenchError
from workbench.flags import ONLINE_FP8
from workbench.origin import Origin
from workbench.progress import Progress
from workbench.variants import Variant, short_dtype


class VllmEngine:
    name = "vllm"
    origin: Origin = "measured"

    def __init__(self, spec: EngineSpec, warm: WarmServers) -> None:
        check_not_reserved(spec.extra_args)
        program, release = require_launcher()
        gpu = next(iter(catalog.detect_gpus()), None)
        self.spec = spec
        self.warm = warm
        self.device: str | None = gpu.name if gpu else None
        self.model = None
        # vLLM runs architectures that the planner does not know; it then sizes itself.
        with contextlib.suppress(WorkbenchError):
            self.model = catalog.load_model(spec.model)
        self.launcher = Launcher(spec, tuple(program), release, self.model, gpu)
        self._seen: dict[object, Variant] = {}

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        from workbench.engines import hub

        for variant in variants:
            self._refuse_twin(self.launcher.precision_flags(variant), variant, "the same flags")
        spec = self.spec
        progress.phase("download", spec.model)
        folder = hub.fetch(spec.model, weights=False, remote_code=spec.trust_remote_code)
        limit_tokens = self.model.max_model_len if self.model else None
        if (spec.flags.max_model_len or 0) > 0:
            limit_tokens = spec.flags.max_model_len
        return hub.LocalTokenizer(spec.model, folder, spec.trust_remote_code), limit_tokens

    def open(
        self, variant: Variant, load: Load, progress: Progress, position: int = 0
    ) -> VllmSession:
        launch = self.launcher.launch(variant, load)
        if not self.warm.has(launch) and not Path(self.spec.model).is_dir():
            from workbench.engines import hub

            # vLLM would download too, but under the time limit for starting.
            progress.phase("download", self.spec.model)
            hub.fetch(self.spec.model, weights=True, remote_code=self.spec.trust_remote_code)
        progress.phase("load", f"starting vLLM for {variant.name}")
        server = self.warm.get(launch, progress)
        resolved = self._resolved(variant, server)
        outcome = (resolved.weights_dtype, resolved.resolved_kv_dtype, resolved.scale_source)
        self._refuse_twin(
            (*outcome, variant.model_dtype, variant.skip),
            variant,
            f"{resolved.weights_dtype} weights and a {resolved.resolved_kv_dtype} cache",
        )
        return VllmSession(server.client, resolved, load, server)

    def _refuse_twin(self, outcome: object, variant: Variant, words: str) -> None:
        """A variant that is simply repeated is a control. Any other twin compares nothing."""
        twin = self._seen.setdefault(outcome, variant)
        if twin != variant:
            forced = self.model is not None and self.model.checkpoint_kv_fp8
            raise InputError(
                f"{twin.name} and {variant.name} both resolved to {words}, so comparing them would "
                "show nothing."
                + " This checkpoint declares an FP8 cache, which older vLLM releases force. Use "
                "vLLM 0.35, or a checkpoint without KV scales." * forced
            )

    def _resolved(self, variant: Variant, server: Server) -> Resolved:
        startup, flags = server.startup, server.launch.flags
        metrics = server.client.cache_config()
        dtype = short_dtype(startup.dtype or variant.model_dtype)
        has_scales = self.model is not None and self.model.checkpoint_kv_fp8
        kv_dtype = startup.kv_cache_dtype or metrics.get("cache_dtype")
        if kv_dtype == "auto":
            # Log and metrics both keep saying auto when a checkpoint has switched the cache.
            kv_dtype = "fp8" if has_scales else dtype
        kv_dtype = short_dtype(kv_dtype) if kv_dtype else None
        checkpoint = self.model.checkpoint_quantization if self.model else startup.quantization
        scored_by, warnings = scoring_of(self.model)
        if kv_dtype and kv_dtype != variant.kv:
            warnings += (f"{variant.name} asked for a {variant.kv} cache, and got {kv_dtype}.",)
        return Resolved(
            settings_verified=True,
            kl_method="lower_bound",
            scored_by=scored_by,
            weights_dtype="fp8" if flags.quantization in ONLINE_FP8 else checkpoint or dtype,
            resolved_kv_dtype=kv_dtype,
            scale_source="checkpoint" if has_scales and kv_dtype == "fp8" else variant.scale_source,
            # vLLM refuses to start with a pinned backend that it cannot use.
            backend=startup.backend or flags.attention_backend,
            engine_version=server.client.version(),
            max_model_len_tokens=server.client.served.get("max_model_len"),
            kv_pool_tokens=startup.kv_tokens,
            prefix_caching=prefix_caching_of(metrics),
            speculation=startup.flags.speculative_config or flags.speculative_config or "off",
            enforce_eager=bool(startup.flags.enforce_eager or flags.enforce_eager),
            warnings=warnings,
            command=server.command,
            log=server.startup_log,
        )
