"""The exact part of plans over the catalogue, against those that were released.

python -m tests.released.plans            shows what differs, and exits 1 if it is unexpected
python -m tests.released.plans --write    records them again

Fitted figures, such as the pool and speeds, move with the evidence; `refit` scores them.
"""

import argparse
import json
import lzma
import math
import re
import sys
from collections import Counter

import workbench
from tests.released.expected_differences import EXPECTED
from tests.released.support import FILES

RECORDING = FILES / "plans.json.xz"
GPUS = ("Tesla T4", "A100 80GB SXM", "L4", "RTX 5090", "H100 SXM", "B200 SXM")
FP8 = {"kv_cache_dtype": "fp8"}
SETTINGS = {
    "default": {},
    "fp8-cache": FP8 | {"max_model_len": 8192},
    "fp8-both-tp2": FP8 | {"quantization": "fp8", "tensor_parallel_size": 2},
    "skip-pp2": FP8 | {"kv_cache_dtype_skip_layers": "0 1", "pipeline_parallel_size": 2},
    "eager-fixed": {"enforce_eager": True, "kv_cache_memory_bytes": 2**32, "max_model_len": 4096},
    "mtp": {"speculative_config": '{"method": "mtp", "num_speculative_tokens": 2}'},
    "ngram-gpu": {"speculative_config": '{"method": "ngram_gpu", "num_speculative_tokens": 3}'},
    "nvfp4-weighed": {"kv_cache_dtype": "nvfp4", "weights_gib": 10, "language_model_only": True},
}
RELEASES = {
    "0.20.1": ["default", "fp8-cache"],
    "0.30.0": ["default", "fp8-both-tp2"],
    "0.34.0": ["fp8-cache"],
    "0.35.0": list(SETTINGS),
}
HELD = (
    *("weights_gib", "kv_cache_dtype", "kv_bytes_per_token", "max_model_len", "request_gib"),
    *("attention_backend", "block_size", "block_gib"),
)


def all_cases():
    """Each is named `model | GPU | release | settings`."""
    from workbench.catalog import model_names

    return [
        " | ".join([model, gpu, release, settings])
        for model in model_names()
        for gpu in GPUS
        for release, names in RELEASES.items()
        for settings in names
    ]


def answer(case):
    model, gpu, release, settings = case.split(" | ")
    try:
        found = workbench.plan(model, gpu, vllm_version=release, **SETTINGS[settings]).to_dict()
    except workbench.InputError:
        return {}
    held = {field: found[field] for field in HELD}
    return {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in held.items()}


def recorded():
    return json.loads(lzma.decompress(RECORDING.read_bytes()))


def differences(released):
    """Rows of (case, field, released, now, the reason if expected). A new field is none."""
    for case, before in released.items():
        now = answer(case)
        for field, old in before.items():
            new = now.get(field, "<gone>")
            if not _same(old, new):
                yield case, field, old, new, _reason(case, field)


def _same(old, new):
    if isinstance(old, float) and isinstance(new, float):
        # The last recorded digit can round either way.
        return math.isclose(old, new, rel_tol=1.5e-4)
    return old == new


def _reason(case, field):
    for cases, fields, reason in EXPECTED:
        if re.search(cases, case) and re.fullmatch(fields, field):
            return reason
    return None


def show_differences(pattern, expected_too):
    released = {case: fields for case, fields in recorded().items() if re.search(pattern, case)}
    counts = Counter({reason: 0 for *_, reason in EXPECTED})
    for case, field, old, new, reason in differences(released):
        counts[reason] += 1
        if expected_too or not reason:
            print(f"{case} | {field}\n  - {old}\n  + {new}")
    unexpected = counts.pop(None, 0)
    for reason, count in counts.items():
        print(f"{count:,} expected: {reason}")
    print(f"{unexpected:,} unexpected differences in {len(released):,} cases.")
    return int(unexpected > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match")
    parser.add_argument("--all", action="store_true", help="show expected differences too")
    parser.add_argument("--write", action="store_true", help="record every case again")
    args = parser.parse_args()
    if not args.write:
        return show_differences(args.pattern, args.all)
    answers = {case: answer(case) for case in all_cases()}
    text = json.dumps(answers, separators=(",", ":"))
    RECORDING.write_bytes(lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME))
    print(f"Recorded {len(answers):,} cases from {workbench.__file__}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
