"""The vLLM engine: a server of our own for each variant."""

import contextlib
from dataclasses import replace

from workbench import catalog
from workbench.core.dtypes import short_dtype
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import ONLINE_FP8
from workbench.core.origin import Origin
from workbench.core.progress import Progress
from workbench.core.variants import Variant
from workbench.engines import download
from workbench.engines.base import Needs, Resolved
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Tokenizer
from workbench.engines.vllm import doctor
from workbench.engines.vllm.arguments import check_not_reserved
from workbench.engines.vllm.host import read_host
from workbench.engines.vllm.launcher import require_launcher
from workbench.engines.vllm.launches import Launcher
from workbench.engines.vllm.objections import objections, too_few_gpus
from workbench.engines.vllm.server import Server, WarmServers
from workbench.engines.vllm.session import (
    DECODED_INSTEAD,
    VllmSession,
    prefix_caching_of,
    replay_skips_cache,
    scoring_of,
)


class VllmEngine:
    name = "vllm"
    origin: Origin = "measured"

    def __init__(self, spec: EngineSpec, warm: WarmServers) -> None:
        check_not_reserved(spec.all_args)
        program, release = require_launcher()
        host = read_host(program)
        self.host = replace(host, others_gib=warm.others_gib(host.others_gib))
        self.spec = spec
        self.warm = warm
        self.device: str | None = host.gpu.name if host.gpu else None
        if host.on_cpu:
            self.device = catalog.cpu_name()
        self.model = None
        # vLLM runs architectures that the planner does not know; it then sizes itself.
        with contextlib.suppress(WorkbenchError):
            self.model = catalog.load_model(spec.model)
        self.launcher = Launcher(spec, tuple(program), release, self.model, self.host)
        self._pins = any(variant.backend for variant in spec.parsed_variants)
        self._notes: tuple[str, ...] = ()
        self._seen: dict[object, Variant] = {}

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        for variant in variants:
            self._refuse_twin(self.launcher.precision_flags(variant), variant, "the same flags")
        spec = self.spec
        self._check_machine()
        progress.phase("download", spec.model)
        folder = download.fetch(spec.model, weights=False, remote_code=spec.trust_remote_code)
        limit_tokens = self.model.max_model_len if self.model else None
        chosen_tokens = self.launcher.precision_flags(variants[0]).max_model_len or 0
        if chosen_tokens > 0:
            limit_tokens = chosen_tokens
        from workbench.engines import hub

        return hub.LocalTokenizer(spec.model, folder, spec.trust_remote_code), limit_tokens

    def open(
        self, variant: Variant, needs: Needs, progress: Progress, position: int = 0
    ) -> VllmSession:
        self.check(needs)
        launch = self.launcher.launch(variant, needs)
        if not self.warm.has(launch):
            # vLLM would download too, but under the time limit for starting.
            progress.phase("download", self.spec.model)
            download.fetch(self.spec.model, weights=True, remote_code=self.spec.trust_remote_code)
        progress.phase("load", f"starting vLLM for {variant.name}")
        server = self.warm.get(launch, progress)
        resolved = self._resolved(variant, server, timing=needs.top_k is None)
        outcome = (resolved.weights_dtype, resolved.resolved_kv_dtype, resolved.scale_source)
        self._refuse_twin(
            (*outcome, variant.model_dtype, variant.skip, resolved.backend if self._pins else None),
            variant,
            f"{resolved.weights_dtype} weights and a {resolved.resolved_kv_dtype} cache"
            + f" on {resolved.backend}" * self._pins,
        )
        return VllmSession(server.client, resolved, needs, server)

    def _check_machine(self) -> None:
        for arm in map(self.spec.for_arm, self.spec.parsed_variants):
            if not self.spec.launch_anyway and (cause := too_few_gpus(arm, self.host)):
                raise InputError(f"{cause}\n{doctor.OVERRIDE}")
        checks = [*doctor.machine_checks(self.host), *doctor.download_checks(self.spec.model)]
        if not self.spec.launch_anyway:
            doctor.refuse_failures(checks)
        # These two change what a run's figures mean. The backend gets its own note.
        telling = ("driver", "mig")
        self._notes = tuple(str(c) for c in checks if c.ok is False and c.name in telling)

    def check(self, needs: Needs) -> None:
        """Of every variant, so that nothing is downloaded for an experiment that cannot end."""
        if not self.spec.launch_anyway and (lines := objections(self.launcher, needs)):
            raise InputError("\n".join([*lines, doctor.OVERRIDE]))

    def _refuse_twin(self, outcome: object, variant: Variant, words: str) -> None:
        """A variant that is simply repeated is a control. Any other twin compares nothing."""
        twin = self._seen.setdefault((outcome, variant.args), variant)
        if twin != variant:
            forced = self.model is not None and self.model.checkpoint_kv_fp8
            raise InputError(
                f"{twin.name} and {variant.name} both resolved to {words}, so comparing them would "
                "show nothing."
                + " This checkpoint declares an FP8 cache, which older vLLM releases force. Use "
                "vLLM 0.35, or a checkpoint without KV scales." * forced
            )

    def _resolved(self, variant: Variant, server: Server, timing: bool = False) -> Resolved:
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
        scored_by, warnings = scoring_of(self.model, self.spec.parsed_variants, timing)
        if scored_by == "replay" and not timing and replay_skips_cache(variant, startup.backend):
            scored_by = "decode"
            warnings += (f"On {startup.backend}, which {variant.name} ran on, {DECODED_INSTEAD}",)
        if kv_dtype and kv_dtype != variant.kv:
            warnings += (f"{variant.name} asked for a {variant.kv} cache, and got {kv_dtype}.",)
        backend_note = self.launcher.backend_note(variant, server.launch)
        warnings += (*self._notes, *filter(None, [backend_note]))
        # vLLM refuses to start with a pinned backend that it cannot use. A CPU build ignores the
        # flag, and logs its choice only for latent attention (its platforms/cpu.py).
        unlogged = "CPU_ATTN" if self.host.on_cpu else flags.attention_backend
        return Resolved(
            settings_verified=True,
            kl_method="lower_bound",
            scored_by=scored_by,
            weights_dtype="fp8" if flags.quantization in ONLINE_FP8 else checkpoint or dtype,
            resolved_kv_dtype=kv_dtype,
            scale_source="checkpoint" if has_scales and kv_dtype == "fp8" else variant.scale_source,
            backend=startup.backend or unlogged,
            served_model=self.spec.model,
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
