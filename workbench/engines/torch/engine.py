"""The torch engine: one model, kept loaded, that runs any variant."""

import gc
import random
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from workbench import catalog
from workbench.core.origin import Origin
from workbench.core.progress import Progress
from workbench.core.variants import Variant
from workbench.engines import hub
from workbench.engines.base import Needs, Resolved
from workbench.engines.tokenizer import Tokenizer
from workbench.engines.torch.allocator import map_large_blocks
from workbench.engines.torch.attention import Cache, Rounding
from workbench.engines.torch.network import Network
from workbench.engines.torch.scales import CacheRounding, RangeWatcher, Scales, checkpoint_scales
from workbench.engines.torch.session import TorchSession
from workbench.engines.torch.support import Blueprint, best_device, fallback_warning

_RANDOM_TOKENS = 512
# A smaller model keeps both kinds of packed weights, which saves packing them for every job.
_LARGE_PARAMETER_COUNT = 500_000_000


class TorchEngine:
    name = "torch"
    origin: Origin = "emulated"

    def __init__(self, model: str, remote_code: bool = False) -> None:
        transformers.logging.set_verbosity_error()
        map_large_blocks()
        self.model = model
        self.remote_code = remote_code
        self._device = best_device()
        self.device: str | None = _device_name(self._device)
        self._fallback = fallback_warning(self._device)
        self._network: Network | None = None
        self._folder = hub.fetch(model, weights=False, remote_code=remote_code)
        self.blueprint = Blueprint(model, self._folder, remote_code)
        self._tokenizer: Tokenizer | None = None
        self._checked_kinds: set[tuple[str, str]] = set()
        self._watched: tuple[object, RangeWatcher] | None = None
        self._written_ns = _last_written(model)

    @property
    def loaded(self) -> bool:
        return self._network is not None

    def holds(self, model: str, remote_code: bool) -> bool:
        """False also when a folder's files have been written again."""
        same = (model, remote_code) == (self.model, self.remote_code)
        return same and (not Path(model).is_dir() or _last_written(model) == self._written_ns)

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        if self._fallback:
            print(self._fallback, file=sys.stderr)
        for variant in variants:
            self.blueprint.check_variant(variant)
        kinds = {(variant.weights, variant.model_dtype) for variant in variants}
        if self._network is None or not kinds <= self._checked_kinds:
            if not self.blueprint.fits(variants, self._device):
                # What is loaded counts against the free memory, and would be used again.
                self.close()
            self.blueprint.check_fits(variants, self._device)
            self._checked_kinds = kinds
        if self._tokenizer is None:
            self._tokenizer = hub.LocalTokenizer(self.model, self._folder, self.remote_code)
        return self._tokenizer, self.blueprint.max_len_tokens

    def open(
        self, variant: Variant, needs: Needs, progress: Progress, position: int = 0
    ) -> TorchSession:
        network = self._loaded(variant.model_dtype, progress)
        if not needs.side_by_side and self.blueprint.parameter_count >= _LARGE_PARAMETER_COUNT:
            network.weights.keep_only(self.blueprint.converts(variant))
        rounding = self.rounding(variant, needs, progress)
        arithmetic = str(network.dtype).removeprefix("torch.")
        resolved = Resolved(
            settings_verified=True,
            kl_method="exact",
            weights_dtype=self.blueprint.weights_of(variant),
            resolved_kv_dtype=variant.kv,
            scale_source="checkpoint" if self._from_checkpoint(variant) else variant.scale_source,
            backend=f"emulation in {arithmetic}",
            engine_version=f"torch {torch.__version__}, transformers {transformers.__version__}",
            max_model_len_tokens=self.blueprint.max_len_tokens,
            speculation="off",
            warnings=(self._fallback,) if self._fallback else (),
        )
        return TorchSession(network, [rounding], self.blueprint.converts(variant), resolved, needs)

    def rounding(self, variant: Variant, needs: Needs, progress: Progress) -> CacheRounding:
        scales = self._calibrated(variant, needs, progress) if variant.calibrated else {}
        if self._from_checkpoint(variant):
            scales = checkpoint_scales(self._folder, self.blueprint.attention_layers)
        return CacheRounding(variant, self.blueprint.skipped_layers(variant), scales)

    def watch(
        self,
        variant: Variant,
        sequences: Sequence[list[int]],
        watcher: Rounding,
        progress: Progress,
    ) -> None:
        """Show the watcher every query, key and value of these sequences."""
        network = self._loaded(variant.model_dtype, progress)
        for token_ids in sequences:
            cache = Cache(1, len(token_ids), [watcher], self.blueprint.converts(variant))
            network.prefill(cache, [token_ids], [len(token_ids)], lambda _: progress.advance())

    def close(self) -> None:
        if self._network is not None:
            self._network = None
            gc.collect()
        torch.cuda.empty_cache()

    def _loaded(self, model_dtype: str, progress: Progress) -> Network:
        if self._network is None or self._network.model_dtype != model_dtype:
            self.close()
            progress.phase("download", self.model)
            self._folder = hub.fetch(self.model, weights=True, remote_code=self.remote_code)
            progress.phase("load", self.model)
            self._network = Network(self.blueprint, self._folder, model_dtype, self._device)
        return self._network

    def _from_checkpoint(self, variant: Variant) -> bool:
        return variant.scales is None and variant.kv == "fp8" and self.blueprint.has_kv_scales

    def _calibrated(self, variant: Variant, needs: Needs, progress: Progress) -> Scales:
        sequences = needs.calibration if variant.scales == "dataset" else [self._random_tokens()]
        # A diagnosis asks for the same ranges once for every layer.
        key = (variant.weights, variant.model_dtype, sequences)
        if self._watched is None or self._watched[0] != key:
            progress.phase("calibrate", variant.name)
            watcher = RangeWatcher()
            self.watch(variant, sequences, watcher, progress)
            self._watched = key, watcher
        return self._watched[1].scales(variant)

    def _random_tokens(self) -> list[int]:
        count = min(_RANDOM_TOKENS, self.blueprint.max_len_tokens or _RANDOM_TOKENS)
        return random.Random(0).choices(range(self.blueprint.text_config.vocab_size), k=count)


def _last_written(folder: str) -> int:
    return max((path.stat().st_mtime_ns for path in Path(folder).glob("*.*")), default=0)


def _device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else catalog.cpu_name()
