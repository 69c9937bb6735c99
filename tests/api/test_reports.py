"""Reports, and pairs of runs. Both read the demo, and copies of it that are changed on purpose."""

import json

import pandas as pd
import pytest

from tests.store.samples import tables
from workbench import store
from workbench.api.advice import size
from workbench.api.cross_check import CrossCheck
from workbench.api.measurements import speed_spec
from workbench.api.reports import report
from workbench.api.run_pairs import compare_runs
from workbench.cli import main
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.views.decision.report import Advice

LOAD = {"request_rate": 10, "input_len": 16_000, "output_len": 500, "ttft_ms": 5000, "tpot_ms": 30}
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


def only_runs(*positions):
    def change(rows):
        kept = [f"copy-{position}" for position in positions]
        rows.update({k: v[v["run_id"].isin(kept)] for k, v in rows.items() if "run_id" in v})

    return change


def save_timed_pair(experiment_id, model="Qwen/Qwen3-8B", **facts):
    facts = {"kind": "speed", "engine": "vllm", "model": model, "device": "H100 SXM"} | facts
    rows = tables(experiment_id, 0, variants=["bf16/bf16", "bf16/fp8"], **facts)
    first = rows["runs"][0] | {"engine_version": "0.19.1"}
    second = first | {"run_id": f"{experiment_id}-1", "position": 1, "variant": "bf16/fp8"}
    point = {"experiment_id": experiment_id, "sweep": "concurrency", "load_generator": "built-in"}
    point |= {"start_index": 0, "repeat_index": 0, "completed_requests": 8, "concurrency": 8}
    point |= {"input_tokens": 128, "output_tokens": 64, "output_tokens_per_s": 100}
    points = [point | {"run_id": run["run_id"]} for run in (first, second)]
    store.save(experiment_id, rows | {"runs": [first, second], "speed_points": points})


def test_without_a_load_the_decision_rests_on_quality_and_nothing_is_predicted():
    made = report("demo", gpu="H100")
    assert made.advice.sentence.startswith("You can move from BF16 to an FP8 cache, after a check")
    assert made.advice.commands[0].endswith("--kv-cache-dtype fp8")
    assert "50% less cache memory" in made.saving and "97% of the time on 16 prompts" in made.risk
    assert "predicted" not in made.markdown() and "Stay on" not in made.markdown()


def test_what_was_not_measured_takes_one_line():
    made = report("demo")
    assert made.not_measured == (
        "Not measured: a run on vLLM; a run on a GPU; speed; GPU memory; accuracy (tool calls, "
        "long-context retrieval)."
    )
    assert "GAP" not in made.markdown() and made.markdown().lower().count("not measured") == 1
    stated = made.statement.set_index("Item")["bf16/fp8"]
    assert stated["TTFT p50 (ms)"] == "GAP: not measured"
    assert stated["Accuracy: code"].endswith("of 3 right")


def test_the_example_is_a_stored_output_and_a_lost_answer_comes_first():
    outputs = store.read("outputs", experiment_id="demo").set_index(["run_id", "prompt_index"])
    right = outputs.loc["demo-0"].query("correct == True").index[0]

    def lose(rows):
        own = (rows["outputs"]["run_id"] == "copy-1") & (rows["outputs"]["prompt_index"] == right)
        rows["outputs"].loc[own, ["text", "correct", "first_divergence"]] = ["Nope.", False, 0]

    copy_of_demo(lose)
    made = report("copy")
    (_, before), (name, after) = made.example.endings
    assert (name, after) == ("With an FP8 cache", "Nope.")
    assert outputs.loc["demo-0", right]["text"].startswith(before.removesuffix("…"))
    assert "right to wrong" in made.example.caption and "1 went wrong" in made.risk


@pytest.mark.slow
def test_the_saving_is_what_size_finds_among_the_pairs_that_passed():
    copy_of_demo(model="Qwen/Qwen3-8B")
    made = report("copy", "H100", price=2, **LOAD)
    options = {each.variant.name: each for each in size("Qwen3-8B", "H100", **LOAD).options}
    before, after = options["bf16/bf16"].gpus, options["bf16/fp8"].gpus
    assert made.saving.startswith(
        f"{after} H100 SXM GPUs in place of {before}, which saves {2 * (before - after):.2f} "
    )
    assert made.advice.sentence.startswith("Move from BF16 to an FP8 cache")
    assert made.advice.commands == [options["bf16/fp8"].command]
    assert "Not tested at 16,500 tokens" in made.risk


@pytest.mark.slow
def test_a_pair_that_was_not_run_is_never_named():
    copy_of_demo(only_runs(0, 1), variants=[["bf16/bf16", "bf16/fp8"]])
    text = report("copy", "L4", **LOAD | {"input_len": 4000}).markdown()
    assert "fp8/" not in text and "FP8 weights" not in text and "--quantization" not in text


def test_a_pass_that_saves_nothing_means_stay():
    made = report("demo", "H100", **LOAD | {"request_rate": 1, "input_len": 100})
    assert (
        made.advice.sentence == "Stay on BF16: at this load, a move to an FP8 cache saves nothing."
    )
    assert made.saving.startswith("Nothing.") and "fp8" not in made.advice.commands[0]


def test_a_load_of_set_concurrency_is_priced_by_the_token():
    made = report("demo", "L4", input_len=4000, output_len=300, concurrency=64, price=1)
    assert made.advice.sentence.startswith("Move") and "a million cost" in made.saving


def test_targets_that_nothing_meets_get_no_command():
    made = report("demo", "L4", **LOAD | {"input_len": 4000, "tpot_ms": 0.01})
    assert made.advice.sentence.startswith("No decision") and not made.advice.commands


@pytest.mark.parametrize("load", [{}, LOAD])
def test_a_run_that_finished_only_its_baseline_gets_no_advice(load):
    copy_of_demo(only_runs(0))
    made = report("copy", "H100", **load)
    assert made.advice == Advice("No decision: only BF16 finished, so nothing was compared.")
    assert (made.saving, made.risk, made.example) == ("", "", None)
    assert "What it saves" not in made.html() + made.markdown()


@pytest.mark.parametrize(
    ("margins", "start"),
    [
        ({"kl_nats": 0.0005}, "Stay on BF16: every other choice changes the output too much."),
        ({"min_prompts": 40}, "Stay on BF16 for now: the quality of an FP8 cache is not proven."),
    ],
)
def test_a_report_judges_by_the_margins_it_is_given_and_states_them(margins, start):
    made = report("demo", margins=margins)
    assert (made.advice.sentence, made.advice.commands) == (start, [])
    assert " at launch)" in made.markdown()


def test_a_failure_in_another_experiment_outweighs_a_pass():
    copy_of_demo(lambda rows: rows.update(runs=rows["runs"].assign(verdict="degraded")))
    made = report("demo")
    assert made.advice.sentence.startswith("Stay on BF16") and "experiment copy" in made.risk


def test_a_cross_check_is_quoted_and_its_doubt_holds_back_a_move(monkeypatch):
    doubt = notes.warning("cross_check.smaller", "{name} differs too little.", name="bf16/fp8")
    checked = CrossCheck("demo", [{"label": "bf16/fp8", "outcome": "smaller"}], [doubt])
    monkeypatch.setattr("workbench.api.reports.stored_cross_check", lambda _: checked)
    made = report("demo")
    assert doubt.text in made.findings and "not proven" in made.advice.sentence


def test_failed_tool_calls_are_listed():
    def as_calls(rows):
        rows["prompts"]["task"] = rows["prompts"]["task"].replace("arithmetic", "tool_call")

    copy_of_demo(as_calls)
    assert len(report("copy").tables["Failed tool calls"]) == 12


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        ({"price": 2}, "needs `input_len=`"),
        (LOAD | {"tpot_ms": None}, "both targets"),
        (LOAD | {"ttft_ms": None, "tpot_ms": None}, "give --ttft-ms"),
        (LOAD | {"price": -1}, "zero or more"),
        (LOAD, "ran on CPU"),
    ],
)
def test_a_load_that_is_partly_given_is_refused(load, cause):
    with pytest.raises(InputError, match=cause):
        report("demo", **load)


@pytest.mark.slow
def test_a_report_keeps_the_checkpoints_own_name_and_format(monkeypatch):
    def unreachable(name):
        raise InputError(f"{name} cannot be fetched.")

    monkeypatch.setattr("workbench.catalog.models._from_hub", unreachable)
    copy_of_demo(model="Qwen/Qwen3-8B")
    save_timed_pair("export", "Qwen/Qwen3-8B-FP8")
    save_timed_pair("tuning", "someone/Qwen3-8B-Instruct")
    save_timed_pair("same")
    export, tuning = report("export", **LOAD), report("tuning", **LOAD)
    assert "could not be worked out" in export.saving and not export.advice.commands
    assert tuning.advice.commands[0].startswith("vllm serve someone/Qwen3-8B-Instruct ")
    assert "had no test of quality" in tuning.risk and "not proven" in tuning.advice.sentence
    assert "passed the quality test of experiment copy" in report("same").risk


def test_a_report_keeps_the_experiments_flags_and_release():
    model = "meta-llama/Meta-Llama-3.1-70B"
    spec = speed_spec(model=model, max_num_seqs=32, extra_args=["-tp", "4", "--seed", "1"])
    save_timed_pair("a", model, spec_json=spec.model_dump_json())
    made = report("a", input_len=128, output_len=64, concurrency=8)
    assert "--max-num-seqs 32 --tensor-parallel-size 4" in made.advice.commands[0]
    assert "vLLM 0.19.1" in " ".join(made.advice.reasons) and "--seed" in made.cautions[-1]


def test_a_speed_report_states_medians(tmp_path):
    save_speed("a", [100, 400, 110])
    made = report("a")
    stated = made.statement.set_index("Item")["bf16/bf16"]
    assert stated["Output (tokens/s), 128 tokens in and concurrency 8, 64 out"] == "110.0"
    assert "attention backend" in made.not_measured
    assert made.advice.sentence.startswith("No decision: only BF16")
    assert main(["report", "a", "-o", str(tmp_path / "a.html")]) == 0
    assert "What a benchmark must state" in (tmp_path / "a.html").read_text("utf-8")


def test_a_lone_variant_is_called_by_its_weights():
    def alone(rows):
        only_runs(0)(rows)
        rows["runs"] = rows["runs"].assign(variant="fp8/bf16")

    copy_of_demo(alone)
    assert "only FP8 weights finished" in report("copy").advice.sentence


@pytest.mark.slow
def test_the_command_takes_a_load(capsys):
    load = "--request-rate 50 --input-len 4000 --output-len 300 --ttft-ms 1000 --tpot-ms 50"
    assert main(f"report demo --markdown --gpu L4 --price 1 {load}".split()) == 0
    assert "dollars an hour" in capsys.readouterr().out


def test_users_text_stays_text():
    copy_of_demo(lambda rows: rows.update(prompts=rows["prompts"].assign(text=MARKUP)), name=MARKUP)
    made = report("copy")
    assert made.example.prompt == MARKUP and f"`` {MARKUP} ``" in made.markdown()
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


def test_the_bound_on_kl_is_never_negative():
    """One prompt has all of the difference, so a symmetric interval would reach below zero."""

    def one_differs(rows):
        tokens = rows["tokens"]
        own = tokens[(tokens["run_id"] == "copy-0") & (tokens["prompt_index"] > 0)]
        far = tokens[(tokens["run_id"] == "copy-3") & (tokens["prompt_index"] == 0)]
        rows["tokens"] = pd.concat([own, far.assign(run_id="copy-0")])

    copy_of_demo(one_differs)
    pair = compare_runs("demo-0", "copy-0")
    assert "(0 to " in pair.summary and "(-" not in repr(pair)


def test_a_confirmed_fault_outranks_an_emulated_pass_and_published_scores_are_listed():
    def unnamed(rows):
        rows["runs"]["served_model"] = None

    copy_of_demo(unnamed, model="Qwen/Qwen2.5-7B-Instruct")
    made = report("copy")
    assert "a known fault rules out" in made.advice.sentence and "GSM8K" in made.risk
    assert not made.advice.commands and "Red Hat's model cards" in made.markdown()
