"""Reports, and pairs of runs. Both read the demo, and copies of it that are changed on purpose."""

import json

import pytest

from tests.store.samples import tables
from workbench import store
from workbench.api.measurements import speed_spec
from workbench.api.reports import report
from workbench.api.run_pairs import compare_runs
from workbench.cli import main
from workbench.core.errors import InputError

MARKUP = "</script><img src=x> | @team `a` ![](http://127.0.0.1:9/x)"


def copy_of_demo(change=lambda rows: None, **facts):
    names = ("experiments", "runs", "prompts", "outputs", "tokens", "vocabulary")
    rows = {
        name: store.read(name, experiment_id="demo").assign(experiment_id="copy") for name in names
    }
    for frame in rows.values():
        if "run_id" in frame:
            frame["run_id"] = frame["run_id"].str.replace("demo", "copy")
    rows["experiments"] = rows["experiments"].assign(**facts)
    change(rows)
    store.save("copy", rows)


def save_speed(experiment_id, tokens_per_s, concurrency=8, release=None, **facts):
    facts = {
        "kind": "speed",
        "engine": "vllm",
        "model": "Qwen/Qwen3-8B",
        "device": "H100 SXM",
    } | facts
    rows = tables(experiment_id, 0, **facts)
    rows["runs"][0]["engine_version"] = release
    point = {"experiment_id": experiment_id, "run_id": f"{experiment_id}-0", "sweep": "concurrency"}
    point |= {"start_index": 0, "load_generator": "built-in", "completed_requests": 8}
    point |= {"input_tokens": 128, "output_tokens": 64, "concurrency": concurrency}
    points = [
        point | {"repeat_index": n, "output_tokens_per_s": v} for n, v in enumerate(tokens_per_s)
    ]
    store.save(experiment_id, rows | {"speed_points": points})


def test_a_quality_report_marks_what_was_not_measured():
    made = report("demo")
    stated = made.statement.set_index("Item")["bf16/fp8"]
    gaps = set(stated[stated.str.startswith("GAP")].index)
    assert {"vLLM version", "GPU", "TTFT p50 (ms)", "Accuracy: long-context retrieval"} <= gaps
    assert (stated["Origin"], stated["KV dtype, as asked for"]) == ("emulated", "fp8")
    assert stated["Accuracy: code"].endswith("of 3 right")
    assert "| Peak GPU memory (GiB) | **GAP: not measured** |" in made.markdown()
    assert "--gpu NAME" in made.advice.reasons[0]


def test_advice_for_a_card_heeds_the_experiments_own_verdicts_and_agrees_with_its_command():
    advice = report("demo", gpu="H100").advice
    assert "fp8/fp8 is out: it was degraded (emulated, experiment demo)" in " ".join(advice.reasons)
    assert "Stay on bf16/bf16" in advice.sentence and "give way" not in advice.sentence
    assert "--kv-cache-dtype fp8" not in advice.commands[0]
    assert advice.reasons[0].startswith("On quality, bf16/bf16 can give way to bf16/fp8")


def test_a_report_judges_by_the_margins_it_is_given_and_states_them():
    made = report("demo", gpu="H100", margins={"kl_nats": 0.0005})
    assert "mean KL 0.0005 (0.01 at launch) nats" in made.markdown()
    assert "bf16/fp8 is out: it was degraded" in " ".join(made.advice.reasons)
    assert "give way" not in made.markdown()


def test_a_report_keeps_the_checkpoints_own_name_and_format(monkeypatch):
    def unreachable(name):
        raise InputError(f"{name} cannot be fetched.")

    monkeypatch.setattr("workbench.catalog.models._from_hub", unreachable)
    copy_of_demo(model="Qwen/Qwen3-8B")
    save_speed("export", [100], model="Qwen/Qwen3-8B-FP8")
    save_speed("tuning", [100], model="someone/Qwen3-8B-Instruct")
    export, tuning = report("export").advice, report("tuning").advice
    assert "not weighed" in export.sentence and not export.commands
    assert tuning.commands[0].startswith("vllm serve someone/Qwen3-8B-Instruct ")
    assert "experiment copy" not in " ".join(tuning.reasons)


def test_a_report_keeps_the_experiments_flags_and_release():
    model = "meta-llama/Meta-Llama-3.1-70B"
    spec = speed_spec(model=model, max_num_seqs=32, extra_args=["-tp", "4", "--seed", "1"])
    save_speed("a", [100], release="0.19.1", model=model, spec_json=spec.model_dump_json())
    advice = report("a").advice
    assert "--max-num-seqs 32 --tensor-parallel-size 4" in advice.commands[0]
    reasons = " ".join(advice.reasons)
    assert "vLLM 0.19.1" in reasons and "--seed" in reasons and "not to start" not in reasons


def test_a_speed_report_states_medians_and_recommends(tmp_path):
    save_speed("a", [100, 400, 110])
    made = report("a")
    stated = made.statement.set_index("Item")["bf16/bf16"]
    assert stated["Output (tokens/s), 128 tokens in and concurrency 8, 64 out"] == "110.0"
    assert stated["Attention backend"] == "GAP: not recorded"
    assert made.advice.sentence.startswith("For Qwen/Qwen3-8B on H100 SXM, with 128 tokens in")
    assert main(["report", "a", "-o", str(tmp_path / "a.html")]) == 0
    assert "What a benchmark must state" in (tmp_path / "a.html").read_text("utf-8")


def test_users_text_stays_text():
    copy_of_demo(lambda rows: rows.update(prompts=rows["prompts"].assign(text=MARKUP)), name=MARKUP)
    made = report("copy")
    assert "<img src=x>" not in made.html()
    assert made.markdown().startswith(f"### `` {MARKUP} ``\n")


def test_a_run_against_its_copy_from_another_release():
    copy_of_demo(lambda rows: rows.update(runs=rows["runs"].assign(engine_version="next")))
    pair = compare_runs("demo-1", "copy-1")
    assert "the same text for 16 of 16 shared prompts" in pair.summary
    assert pair.prompts["mean_kl_nats"].max() == 0
    assert pair.differences[["Setting", "Second"]].values.tolist() == [["Engine version", "next"]]


def test_a_16_bit_cache_has_no_scales_to_be_unknown():
    differences = compare_runs("demo-0", "demo-1").differences.values.tolist()
    assert ["Scales", "not used", "none (1.0)"] in differences


def test_a_pair_agrees_with_the_stored_comparison(capsys):
    """The baseline's control is so near the baseline that both give about the same figures."""
    run = store.read("runs", experiment_id="demo", position=3).iloc[0]
    prompts = compare_runs("demo-0", "demo-3").prompts
    tokens = prompts["compared_tokens"]
    bound = (prompts["mean_kl_nats"] * tokens).sum() / tokens.sum()
    assert 0.3 * run["mean_kl_nats"] < bound < run["mean_kl_nats"]
    assert 1 - prompts["flips"].sum() / tokens.sum() == pytest.approx(
        run["top1_agreement"], abs=0.005
    )
    assert main(["compare", "demo-0", "demo-3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["comparable"]


def test_positions_after_the_baselines_split_are_not_compared():
    def split(rows):
        rows["tokens"].loc[rows["tokens"]["position"] >= 2, "token_id"] += 1

    copy_of_demo(split)
    assert compare_runs("demo-1", "copy-1").prompts["compared_tokens"].max() == 3


@pytest.mark.parametrize(
    ("prompts", "facts", "reason"),
    [
        ({}, {"model": "HuggingFaceTB/SmolLM2-135M"}, "different models"),
        ({"prompt_sha256": "x"}, {}, "became different tokens"),
        ({"prompt_sha256": "x", "text": "y"}, {}, "no prompt in common"),
    ],
)
def test_why_two_runs_are_not_comparable(prompts, facts, reason):
    copy_of_demo(lambda rows: rows.update(prompts=rows["prompts"].assign(**prompts)), **facts)
    pair = compare_runs("demo-1", "copy-1")
    assert not pair.comparable
    assert reason in pair.summary


def test_speed_runs_compare_on_the_loads_that_they_share():
    save_speed("a", [100])
    save_speed("b", [140, 160])
    save_speed("c", [100], concurrency=1)
    assert "is 1.50× that of the first" in compare_runs("a-0", "b-0").summary
    assert "share no load" in compare_runs("a-0", "c-0").summary
    assert "one measured speed" in compare_runs("a-0", "demo-0").summary
