"""A new cache dtype is one row, and a new release leaves older answers alone."""

import ast
import inspect

import workbench
from tests.support import ROOT, open_page
from workbench.core import dtypes, releases
from workbench.core.flags import VllmFlags, for_variant
from workbench.core.variants import parse_variant
from workbench.memory import layers, layout, settings, weights
from workbench.memory.logs.startup_log import read_log
from workbench.memory.pairs import variant_of

LLAMA = "Llama-3.1-8B-Instruct"


def test_one_row_adds_a_dtype_to_plans_logs_variants_and_the_page(monkeypatch):
    row = dtypes.KvDtype("int2_made_up", 0.25, 4, backend="MADE_UP", aliases=("uint2",))
    monkeypatch.setitem(dtypes.KV_DTYPES, row.name, row)
    # On an NVIDIA card, its backend would come from the table of a release that has it.
    plan = workbench.plan(LLAMA, "MI300X", kv_cache_dtype=row.name)
    assert (plan.kv_bytes_per_token, plan.settings.backend) == (32 * 8 * 2 * (32 + 4), "MADE_UP")
    assert read_log("Using uint2 data type to store kv cache").kv_cache_dtype == row.name
    assert variant_of(plan.setup) == parse_variant("bf16/int2_made_up")
    assert for_variant(VllmFlags(), "bf16/int2_made_up").kv_cache_dtype == row.name
    app = open_page("memory", model=LLAMA, gpu="H100")
    assert row.name in next(box for box in app.selectbox if box.label == "Cache").options


def test_a_new_release_leaves_older_answers_alone(monkeypatch):
    setups = [
        (LLAMA, "H100", {"quantization": "fp8", "kv_cache_dtype": "fp8_e5m2"}),
        (LLAMA, "B200", {"kv_cache_dtype": "fp8", "attention_backend": "FLASH_ATTN"}),
        ("gemma-3-27b-it", "A100 80GB SXM", {"max_model_len": 8192}),
        ("GLM-5.1-NVFP4", "RTX 5090", {"tensor_parallel_size": 64}),
    ]
    newest = releases.NEWEST
    following = releases.Version(newest.major, newest.minor + 1)

    def answers():
        for module in (layers, layout, settings, weights):
            for _, cached in inspect.getmembers(module, lambda each: hasattr(each, "cache_clear")):
                cached.cache_clear()
        return [
            workbench.plan(model, gpu, vllm_version=version, **flags).to_dict()
            for model, gpu, flags in setups
            for version in ("0.20", "0.34", newest)
        ]

    before = answers()
    # The file as it would be edited, so that a boundary defined from NEWEST moves too.
    line = "NEWEST = Version({0.major}, {0.minor})"
    edited = {}
    exec(inspect.getsource(releases).replace(line.format(newest), line.format(following)), edited)
    for name in filter(str.isupper, edited):
        monkeypatch.setattr(releases, name, edited[name])
    assert following == releases.NEWEST
    assert answers() == before
    added = workbench.plan(LLAMA, "H100", vllm_version=following)
    assert "unknown_release" not in {note.code for note in added.assumptions}


def test_the_newest_release_is_compared_only_to_warn_of_an_unknown_one():
    comparing = [
        path.name
        for path in (ROOT / "workbench").rglob("*.py")
        if "NEWEST" in (source := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Compare) and "NEWEST" in ast.unparse(node)
    ]
    assert comparing == ["caveats.py"]
