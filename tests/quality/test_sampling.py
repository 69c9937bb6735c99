"""Sampled text, and the estimate of KL that it gives at temperature 1."""

import json
import math

import pytest

import workbench
from tests.engines.toy_server import MODEL, PROMPTS, Toy, compare
from tests.quality.test_transcripts import transcript
from tests.support import SMALL_MODEL, open_page
from workbench import jobs
from workbench.api import cross_check, quality
from workbench.api.quality import experiment, quality_spec
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.analysis.figures import measure
from workbench.quality.measure.runner import run_quality
from workbench.quality.prompts.prompt_sets import prompt_set
from workbench.views.quality.quality_tables import verdict_table


class Dice(Toy):
    """Writes a, b, c or d with fixed chances, and lists only its best two beside the one asked."""

    def __init__(self, *chances):
        super().__init__()
        self.logprobs = {97 + rank: math.log(chance) for rank, chance in enumerate(chances)}

    def top(self, context, actual=None):
        return 97, self.logprobs | {actual or 97: self.logprobs.get(actual or 97, -20.0)}


BASELINE, TAIL_MOVED = (0.5, 0.3, 0.19, 0.01), (0.5, 0.3, 0.01, 0.19)


def test_the_estimate_covers_the_true_kl_and_the_verdict_uses_it():
    true_nats = sum(p * math.log(p / q) for p, q in zip(BASELINE, TAIL_MOVED, strict=True))
    toys = Dice(*BASELINE), Dice(*TAIL_MOVED)
    result = compare(*toys, temperature=1, samples=2, top_k=2)
    row = result.to_dict()["variants"][1]
    assert (row["kl_method"], row["verdict"], row["prompts"]) == ("estimate", "degraded", 16)
    assert row["mean_kl_range"][0] < true_nats < row["mean_kl_range"][1]
    assert result.run_rows[1]["mean_kl_nats"] == pytest.approx(row["mean_kl"])
    assert "estimated mean KL" in row["reason"]
    assert "Mean KL, estimated (nats)" in verdict_table(result.assess())
    assert "Mean KL against the margin, estimated" in result.charts()
    # The top two tokens did not move, so the bound alone is far lower.
    assert result.assess()[1].figures.kl_bound_nats.high < row["mean_kl_range"][0]
    assert result.prompts["sample"].tolist() == [0, 1] * 16
    sampled = [[b for _, b in toy.requests if b.get("temperature")] for toy in toys]
    seeds = [{body["seed"] for body in bodies} for bodies in sampled]
    assert seeds[0] == seeds[1] and len(seeds[0]) == 32
    assert {(b["top_p"], b["top_k"], b["min_p"]) for b in sampled[0]} == {(1, -1, 0)}


@pytest.mark.slow
def test_an_unchanged_variant_passes_and_the_seed_decides_the_text():
    texts = []
    for seed in (1, 1, 2):
        result = compare(Dice(*BASELINE), Dice(*BASELINE), temperature=1, seed=seed)
        assert result.run_rows[1]["verdict"] == "within_margin"
        assert result.outputs["first_divergence"].isna().all()
        texts.append(result.outputs["text"].tolist())
        workbench.delete_experiment("toy")
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(("prompts", "temperature"), [(PROMPTS[:2], 0.7), ([transcript(2)], 1)])
def test_text_that_is_not_drawn_from_the_baseline_keeps_the_bound(prompts, temperature):
    result = compare(Toy(), Toy(), prompts=prompts, temperature=temperature, samples=2)
    assert set(result.runs["kl_method"]) == {"lower_bound"}
    # A recorded turn's tokens count once, however often it is sampled.
    replayed = len(result.scores_of(result.run_rows[1]))
    assert result.assess()[1].figures.tokens == replayed / (2 if temperature == 1 else 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"samples": 2}, "set a temperature"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": 1, "samples": 0}, "samples"),
        ({"engine": "torch", "cross_check": True}, "needs the vllm engine"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, words):
    with pytest.raises(InputError, match=words):
        workbench.run(MODEL, ["Hi"], **options)


def test_the_command_refuses_a_cross_check_of_the_torch_engine(capsys):
    assert main(["run", MODEL, "--engine=torch", "--cross-check"]) == 2
    assert "needs the vllm engine" in capsys.readouterr().err


def test_a_cross_check_follows_the_run_and_is_printed_with_it(monkeypatch, capsys):
    monkeypatch.setattr(quality, "run_announced", lambda spec, keep_warm, on_note: "demo")
    monkeypatch.setattr(
        cross_check, "cross_check", lambda name, **options: cross_check.CrossCheck(name, [], [])
    )
    assert main(["run", MODEL, "--engine=vllm", "--cross-check", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cross_check"]["experiment_id"] == "demo"


def test_the_run_page_offers_sampling_the_agent_workload_and_the_tool_parser(monkeypatch):
    specs = []
    monkeypatch.setattr(jobs, "submit", lambda s: specs.append(s) or jobs.Job("0", "", "", 0, ""))
    query = {"prompt_set": "agent", "agent_lengths": "4096 max", "agent_count": "6"}
    query |= {"temperature": "1", "seed": "5", "samples": "3", "tool_arguments": "loose"}
    query |= {"chat_completions": "True", "tool_call_parser": "hermes"}
    page = open_page("run", workload="Prompt set", engine="vllm", **query)
    next(each for each in page.button if each.label == "Compare").click().run()
    (spec,) = specs
    assert (spec.agents[0].lengths, spec.agents[0].count) == ([4096, "max"], 6)
    assert (spec.temperature, spec.seed, spec.samples, spec.max_tokens) == (1, 5, 3, 192)
    assert (spec.tool_arguments, spec.tool_call_parser) == ("loose", "hermes")


@pytest.mark.slow
def test_the_estimate_agrees_with_the_torch_engines_full_kl():
    options = {"engine": "torch", "temperature": 1, "samples": 2, "max_tokens": 16}
    variants = ["bf16/bf16", "bf16/int4_per_token_head"]
    spec = quality_spec(SMALL_MODEL, prompt_set("writing")[:8], variants, **options)
    run_quality("sampled", spec, TorchEngine(SMALL_MODEL), Progress())
    result = experiment("sampled")
    baseline, run = result.run_rows
    assert run["kl_method"] == "exact"
    as_on_vllm = result.outputs_of(run).assign(kl_estimated=True)
    estimate = measure(
        result.scores_of(run), as_on_vllm, result.outputs_of(baseline), result.prompts, spec.margins
    ).kl_nats
    print(f"full KL {run['mean_kl_nats']:.3g}, estimate {estimate}")
    assert 0 < estimate.low < run["mean_kl_nats"] < estimate.high
