"""From a variant and a workload to a launch: with which flags, on which backend, in what room."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.catalog import Gpu, Model, find_gpu
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.core.variants import Variant
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm import room
from workbench.engines.vllm.arguments import option_names
from workbench.engines.vllm.backend_choice import Backends
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.server import Launch
from workbench.engines.vllm.variant_flags import precision_flags, with_extra_flags
from workbench.memory.backends import needs_flashinfer
from workbench.memory.plan import Plan
from workbench.memory.setup import GIB, Setup

# Lengths are rounded up from here in powers of two, so that the next prompt finds a warm server.
_SHORTEST_LEN_TOKENS = 2048
_FEWEST_SEQUENCES = 8
_DEFAULT_MAX_LOGPROBS = 20
# Prompt logprobs need logits for a whole step, so a comparison keeps its steps small.
_STEP_TOKENS = 2048
_TIGHT_STEP_TOKENS = 512
# Assumed of a model that the planner does not know. It is Qwen's.
_USUAL_VOCAB_SIZE = 151_936
# Without a GPU the server is a CPU build, and two small ones fit in memory.
_CPU_SHARE = 0.45
_CPU_CACHE_BYTES = 4 * GIB
# Extra arguments that change memory in ways that the planner does not follow.
_BEYOND_THE_PLANNER = re.compile(
    r"parallel|memory|blocks|max-(?!logprobs)|offload|speculative|nnodes|extensible|executor"
    r"|overrides|limit-mm|^-[tpd]p$"
)


@dataclass(frozen=True)
class Launcher:
    spec: EngineSpec
    program: tuple[str, ...]
    release: Version
    # None for an architecture that the planner does not know.
    model: Model | None
    host: Host

    def precision_flags(self, variant: Variant) -> VllmFlags:
        """Raises InputError, with the way forward, for a variant that this vLLM cannot run."""
        return precision_flags(self._request_of(variant), variant, self.release, self.model)

    def launch(self, variant: Variant, needs: Needs) -> Launch:
        """The launch most likely to start. `objections` says whether it will."""
        step_tokens = _STEP_TOKENS
        if needs.top_k is not None and not self._all_have_room(needs):
            # For all variants alike, since the step's size changes the arithmetic a little.
            step_tokens = _TIGHT_STEP_TOKENS
        launch = self._sized(variant, needs, step_tokens, self._rounded_len_tokens(needs))
        if (plan := self.plan(launch)) and not plan.surely_fits:
            return self._sized(variant, needs, step_tokens, needs.max_len_tokens)
        return launch

    def plan(self, launch: Launch) -> Plan | None:
        """None where the planner does not know the model, the card or an argument."""
        setup = self._setup(launch.all_flags)
        return Plan(setup) if setup else None

    def longest_tokens(self, concurrency: int) -> int | None:
        """The longest request that every variant of a timing run can be trusted to hold."""
        needs = Needs(self.model.max_model_len if self.model else 1, concurrency)
        plans = [self.plan(self.launch(variant, needs)) for variant in self.spec.parsed_variants]
        lengths = [
            plan.longest_context(cautious=True) or min(plan.longest_context(), _SHORTEST_LEN_TOKENS)
            for plan in plans
            if plan
        ]
        return min(filter(None, lengths), default=None)

    def backend_note(self, variant: Variant, launch: Launch) -> str | None:
        note = self.backends and self.backends.note(launch.flags, self.precision_flags(variant))
        return f"{variant.name} {note}" if note else None

    @cached_property
    def backends(self) -> Backends | None:
        if self.host.gpu is None:
            return None
        return Backends(self.model, self.host.gpu, self.release, self.host.flashinfer_obstacle)

    @cached_property
    def _request(self) -> EngineSpec:
        return with_extra_flags(self.spec)

    def _request_of(self, variant: Variant) -> EngineSpec:
        return with_extra_flags(self.spec.for_arm(variant)) if variant.args else self._request

    @cached_property
    def _can_plan(self) -> bool:
        requests = [*map(self._request_of, self.spec.parsed_variants)]
        if self.host.mig or any(each.flags.unplanned for each in requests):
            return False
        names = option_names([word for each in requests for word in each.extra_args])
        return not any(map(_BEYOND_THE_PLANNER.search, names))

    @cached_property
    def _gpu(self) -> Gpu | None:
        """A model that is split over unlike cards gets the smallest one's memory on each."""
        used = self.host.gpus[: self._request.flags.gpu_count]
        gpu = self.host.gpu
        return gpu and replace(gpu, memory_gib=min(each.memory_gib for each in used))

    @property
    def _others_gib(self) -> float:
        return self.host.taken_gib(self._request.flags.gpu_count)

    def _setup(self, flags: VllmFlags) -> Setup | None:
        if self.model is None or self._gpu is None or not self._can_plan:
            return None
        return Setup(self.model, self._gpu, flags, self.release, others_gib=self._others_gib)

    def _all_have_room(self, needs: Needs) -> bool:
        length_tokens = self._rounded_len_tokens(needs)
        for variant in self.spec.parsed_variants:
            launch = self._sized(variant, needs, _STEP_TOKENS, length_tokens)
            planned = self.plan(launch) and not _memory_is_chosen(launch.flags)
            if planned and not launch.sizing.kv_cache_memory_bytes:
                return False
        return True

    def _sized(
        self, variant: Variant, needs: Needs, step_tokens: int, length_tokens: int
    ) -> Launch:
        flags = self._flags(variant, needs, step_tokens)
        if self.backends:
            variants = self.spec.parsed_variants if needs.top_k is not None else []
            compared = [self._flags(each, needs, step_tokens) for each in variants]
            flags = replace(flags, attention_backend=self.backends.pin(flags, compared))
        sizing = VllmFlags(max_model_len=length_tokens)
        # Each sequence of a recurrent model needs a block, and vLLM's default often has too few.
        if needs.top_k is not None or (self.model and self.model.has_recurrent_layers):
            sizing = replace(sizing, max_num_seqs=max(_FEWEST_SEQUENCES, needs.concurrency))
        sizing, share = self._with_memory(flags, sizing, wants_logprobs=needs.top_k is not None)
        extra_args = ["--trust-remote-code"] * self.spec.trust_remote_code
        if (needs.top_k or 0) > _DEFAULT_MAX_LOGPROBS:
            extra_args += ["--max-logprobs", str(needs.top_k)]
        if parser := needs.tool_call_parser:
            extra_args += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
        return Launch(
            self.program,
            self.release,
            self.spec.model,
            flags,
            sizing,
            (*extra_args, *self._request_of(variant).extra_args),
            share,
            others_share=self._others_gib / self._gpu.memory_gib if self._gpu else 0,
            environment=self._environment(flags),
        )

    def _environment(self, flags: VllmFlags) -> dict[str, str]:
        """vLLM builds with any nvcc in sight, for sampling and more, whatever the backend."""
        tools, backends = self.host.toolchain, self.backends
        if not (tools and backends and backends.flashinfer_obstacle):
            return {}
        # Only --launch-anyway gets this far with such a backend, and it is to try the toolkit.
        tries_it = needs_flashinfer(flags.attention_backend or backends.default(flags))
        return {} if tries_it else tools.without_flashinfer

    def _flags(self, variant: Variant, needs: Needs, step_tokens: int) -> VllmFlags:
        flags = self.precision_flags(variant)
        if needs.top_k is None:
            return flags
        towers = self.model is not None and bool(self.model.architecture.towers)
        # A vision tower that stays may need a larger step, to hold one image's tokens.
        text_only = self.model is not None and not (towers and flags.language_model_only is False)
        step_tokens = max(step_tokens, flags.max_num_seqs or 0)
        defaults = VllmFlags(
            # Left to itself, vLLM turns it on for every model that can have it.
            enable_prefix_caching=None if needs.shares_prefixes else False,
            language_model_only=towers or None,
            max_num_batched_tokens=step_tokens if text_only else None,
        )
        return replace(defaults, **flags.given())

    def _rounded_len_tokens(self, needs: Needs) -> int:
        needed = needs.max_len_tokens
        if self.model is None:
            return needed
        rounded = max(_SHORTEST_LEN_TOKENS, 2 ** math.ceil(math.log2(needed)))
        rounded = min(rounded, needed + 2 * _SHORTEST_LEN_TOKENS)
        return max(needed, min(rounded, self.model.max_model_len))

    def _with_memory(
        self, flags: VllmFlags, sizing: VllmFlags, wants_logprobs: bool
    ) -> tuple[VllmFlags, float]:
        """`sizing` with its memory flags, and the server's share of the device."""
        gpu, both = self._gpu, replace(sizing, **flags.given())
        if gpu is None:
            if self.model and wants_logprobs and self._can_plan and not _memory_is_chosen(flags):
                # The size of a request's cache does not depend on the card, so any will do.
                needed = room.load_bytes(Setup(self.model, find_gpu("H100"), both, self.release))
                cache_bytes = min(needed, _CPU_CACHE_BYTES)
                return replace(sizing, kv_cache_memory_bytes=cache_bytes), _CPU_SHARE
            return sizing, 1.0
        logprobs_gib = self._logprobs_gib(both) if wants_logprobs else 0
        setup = self._setup(both) if wants_logprobs and not _memory_is_chosen(flags) else None
        if setup and (fixed := room.fixed_cache(setup, logprobs_gib)):
            sizing = replace(
                sizing,
                kv_cache_memory_bytes=fixed.size_bytes,
                gpu_memory_utilization=fixed.utilization,
            )
            return sizing, fixed.utilization
        if flags.gpu_memory_utilization or self.host.mig:
            return sizing, 1.0
        # A cache that the user has fixed does not grow into the room for logprobs.
        logprobs_gib *= not _memory_is_chosen(flags)
        measured = room.measured_cache(both, gpu, self.release, self._others_gib, logprobs_gib)
        return replace(sizing, gpu_memory_utilization=measured.gpu_memory_utilization), 1.0

    def _logprobs_gib(self, flags: VllmFlags) -> float:
        step_tokens = flags.max_num_batched_tokens or _STEP_TOKENS
        if (flags.max_model_len or 0) > 0:
            step_tokens = min(step_tokens, flags.max_model_len or 0)
        vocab_size = self.model.vocab_size if self.model else _USUAL_VOCAB_SIZE
        return room.logprob_gib(step_tokens, vocab_size)


def _memory_is_chosen(flags: VllmFlags) -> bool:
    return bool(
        flags.gpu_memory_utilization
        or flags.kv_cache_memory_bytes
        or flags.num_gpu_blocks_override
        or flags.enable_extensible_kv_cache
    )
