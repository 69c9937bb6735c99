"""From a variant and a workload to a launch: what vLLM can run, with which flags, in what room."""

import math
import re
from dataclasses import dataclass, replace

from workbench import releases
from workbench.catalog import Gpu, Model, find_gpu
from workbench.engines.base import Load
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.arguments import option_names
from workbench.engines.vllm.server import Launch
from workbench.errors import InputError
from workbench.flags import VllmFlags, for_variant, option
from workbench.planning.backends import default_backend
from workbench.planning.layout import cache_bytes_needed
from workbench.planning.plan import make_plan
from workbench.planning.refusals import refusals
from workbench.planning.setup import Setup
from workbench.releases import Version
from workbench.variants import Variant

_GIB = 2**30
# Lengths are rounded up from here in powers of two, so that the next prompt finds a warm server.
_SHORTEST_LEN_TOKENS = 2048
_FEWEST_SEQUENCES = 8
_DEFAULT_MAX_LOGPROBS = 20
# Prompt logprobs need logits for a whole step, so a comparison keeps its steps small.
_STEP_TOKENS = 2048
# Prompt logprobs hold 16-bit logits, a float32 copy and its log-softmax, outside vLLM's budget.
_BYTES_PER_LOGIT = 10
_PLANNED_UTILIZATION = 0.9
# Without a GPU the server is a CPU build, and two small ones fit in memory.
_CPU_SHARE = 0.45
_CHANGES_MEMORY = re.compile(r"parallel|memory|blocks|max-|offload|speculative|nnodes|^-[tpd]p$")


@dataclass(frozen=True)
class Launcher:
    spec: EngineSpec
    program: tuple[str, ...]
    release: Version
    # None for an architecture that the planner does not know, or without a GPU.
    model: Model | None
    gpu: Gpu | None

    def precision_flags(self, variant: Variant) -> VllmFlags:
        """Raises InputError, with the way forward, for a variant that this vLLM cannot run."""
        checkpoint = self.model.checkpoint_quantization if self.model else None
        flags = for_variant(self.spec.flags, variant, self.release, checkpoint)
        if obstacle := self._weights_obstacle(variant, checkpoint) or self._cache_obstacle(variant):
            raise InputError(f"Variant {variant.name}: {obstacle}")
        if unknown := flags.unknown_to(self.release):
            raise InputError(f"vLLM {self.release} has no {option(unknown[0])}.")
        if self.model:
            windowed = any(layer.kind == "sliding" for layer in self.model.layers)
            variant.check_skip(len(self.model.layers), has_windows=windowed)
        return flags

    def launch(self, variant: Variant, load: Load) -> Launch:
        flags = self.precision_flags(variant)
        extra_args = ["--trust-remote-code"] * self.spec.trust_remote_code
        sizing = VllmFlags(max_model_len=self._max_len_tokens(load))
        share = 1.0
        # Each sequence of a recurrent model needs a block, and vLLM's default often has too few.
        if load.top_k is not None or (self.model and self.model.has_recurrent_layers):
            sizing = replace(sizing, max_num_seqs=max(_FEWEST_SEQUENCES, load.concurrency))
        if load.top_k is not None:
            flags = replace(self._comparison_defaults(), **flags.given())
            if load.top_k > _DEFAULT_MAX_LOGPROBS:
                extra_args += ["--max-logprobs", str(load.top_k)]
            sizing, share = self._fit_cache(flags, sizing)
        extra_args += self.spec.extra_args
        return Launch(
            self.program, self.release, self.spec.model, flags, sizing, tuple(extra_args), share
        )

    def _comparison_defaults(self) -> VllmFlags:
        # A vision tower may need a larger step, to hold one image's tokens.
        text_only = self.model is not None and not self.model.architecture.towers
        return VllmFlags(
            enable_prefix_caching=False,
            attention_backend=self._one_backend(),
            max_num_batched_tokens=_STEP_TOKENS if text_only else None,
        )

    def _max_len_tokens(self, load: Load) -> int:
        needed = load.max_len_tokens
        if self.model is None:
            return needed
        rounded = max(_SHORTEST_LEN_TOKENS, 2 ** math.ceil(math.log2(needed)))
        # Far beyond the shortest, rounding up could be what keeps the model from fitting.
        rounded = min(rounded, needed + 2 * _SHORTEST_LEN_TOKENS)
        return max(needed, min(rounded, self.model.max_model_len))

    def _one_backend(self) -> str | None:
        """Where the KV dtype would change the kernel, one that every variant can use, if any."""
        gpu, model = self.gpu, self.model
        if gpu is None:
            return None
        variants = sorted(self.spec.parsed_variants, key=lambda variant: not variant.kv_quantized)
        every = [self.precision_flags(variant) for variant in variants]
        backends = [
            default_backend(gpu, flags.kv_cache_dtype or "auto", self.release, model)
            for flags in every
        ]
        if len(set(backends)) == 1:
            return None
        # Only Triton has an integer cache.
        needs_triton = any(variant.kv == "int8" for variant in variants)
        for backend in ["TRITON_ATTN"] if needs_triton else backends:
            pinned = [replace(flags, attention_backend=backend) for flags in every]
            if model is None or not any(refusals(model, gpu, f, self.release) for f in pinned):
                return backend
        return None

    def _fit_cache(self, flags: VllmFlags, sizing: VllmFlags) -> tuple[VllmFlags, float]:
        """A cache just large enough, so that several variants can stay on the device."""
        chosen = flags.gpu_memory_utilization or flags.kv_cache_memory_bytes
        changed = any(map(_CHANGES_MEMORY.search, option_names(self.spec.extra_args)))
        if self.model is None or chosen or changed:
            return sizing, 1.0
        planned = replace(sizing, gpu_memory_utilization=_PLANNED_UTILIZATION, **flags.given())
        # The size of a request's cache does not depend on the card, so a CPU can borrow any.
        gpu = self.gpu or find_gpu("H100")
        setup = Setup(self.model, gpu, planned, self.release)
        plan = make_plan(setup)
        length_tokens = plan.settings.max_model_len
        logits = min(length_tokens, plan.settings.max_num_batched_tokens) * self.model.vocab_size
        room_bytes = plan.kv_pool_gib * _GIB - logits * _BYTES_PER_LOGIT
        # One request more than the load covers the reserved block and the planner's error.
        needed_bytes = cache_bytes_needed(setup, plan.settings.max_num_seqs + 1, length_tokens)
        if self.gpu is None:
            return replace(sizing, kv_cache_memory_bytes=min(needed_bytes, 4 * _GIB)), _CPU_SHARE
        if room_bytes < cache_bytes_needed(setup, 2, length_tokens):
            # Too close to trust a prediction, so vLLM gets the card and measures for itself.
            return sizing, 1.0
        needed_bytes = min(needed_bytes, int(room_bytes))
        share = _PLANNED_UTILIZATION - (room_bytes - needed_bytes) / (gpu.memory_gib * _GIB)
        share = math.ceil(share * 100) / 100
        # With a fixed cache, utilization only sets how much must be free at the start.
        sizing = replace(sizing, kv_cache_memory_bytes=needed_bytes, gpu_memory_utilization=share)
        return sizing, share

    def _weights_obstacle(self, variant: Variant, checkpoint: str | None) -> str | None:
        if checkpoint == "fp8" and variant.weights != "fp8":
            return (
                f"{self.spec.model} is an FP8 checkpoint, so its baseline is fp8/bf16. "
                "Compare fp8/bf16 with fp8/fp8."
            )
        if checkpoint not in (None, "fp8") and variant.weights == "fp8":
            return f"this checkpoint's weights are {checkpoint} already. Vary the cache alone."
        if not variant.kv_quantized and variant.kv != variant.model_dtype:
            return "vLLM keeps a 16-bit or 32-bit cache in the model's own dtype."
        return None

    def _cache_obstacle(self, variant: Variant) -> str | None:
        calibrate = f"run a checkpoint made by `kv-workbench calibrate {self.spec.model} FOLDER`"
        has_scales = self.model is not None and self.model.checkpoint_kv_fp8
        if variant.only or variant.query:
            return (
                "vLLM has no switch for this: it rounds keys and values alike, and the backend "
                "decides about the query. Use the torch engine."
            )
        if variant.scales == "dataset" and not has_scales:
            return f"vLLM reads data-set scales from the checkpoint, so {calibrate}."
        if variant.scales == "random":
            if self.release >= releases.NO_WARMUP_SCALES or variant.granularity == "head":
                return f"vLLM {self.release} cannot take these scales from a warm-up; {calibrate}."
            if self.model and self.model.has_recurrent_layers:
                return f"warm-up scales silently corrupt models with recurrent layers; {calibrate}."
        if isinstance(variant.scales, float) and (variant.scales != 1 or has_scales):
            return f"vLLM has no flag for a fixed scale. Use the torch engine, or {calibrate}."
        return None
