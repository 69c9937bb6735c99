"""The torch engine, the runner and the verdict on a real model."""

import json

import numpy as np
import pytest

from tests.support import ROOT, SMALL_MODEL
from workbench import store
from workbench.api.quality import experiment, quality_spec
from workbench.core.errors import InputError
from workbench.core.progress import Cancelled, Progress
from workbench.core.prompt import Prompt
from workbench.core.scores import Scores
from workbench.core.variants import parse_variant
from workbench.engines.base import Needs
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.measure.runner import run_quality
from workbench.quality.prompts.prompt_sets import prompt_set
from workbench.quality.prompts.rendering import Renderer

pytestmark = pytest.mark.slow
WRITING = prompt_set("writing")


@pytest.fixture(scope="module")
def engine():
    with pytest.MonkeyPatch.context() as patch:
        # The bounds below are for float32, also on a CPU that has native BF16.
        patch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
        yield TorchEngine(SMALL_MODEL)


@pytest.fixture(scope="module")
def replay(engine):
    """Scores the baseline's 32 tokens on six prompts under a variant."""
    renderer = Renderer(engine.prepare([parse_variant("bf16/bf16")], Progress())[0], True, None)
    prompts = [renderer.encode(prompt) for prompt in WRITING[:6]]

    def session(name):
        return engine.open(parse_variant(name), Needs(128, 6, 32, 20), Progress())

    def replay(name, rows=slice(None)):
        return session(name).replay(prompts[rows], replay.texts[rows], ignore)

    replay.texts = session("bf16/bf16").generate(prompts, 32, ignore)
    replay.prompts, replay.session = prompts, session
    return replay


def ignore(done):
    pass


def mean_kl(scores):
    return np.concatenate([each.kl_nats for each in scores]).mean()


def run(engine, prompts, variants, progress=None, **options):
    spec = quality_spec(SMALL_MODEL, prompts, variants, engine="torch", **options)
    run_quality("trial", spec, engine, progress or Progress())
    return experiment("trial")


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("bf16/bf16", 0, 0.00005),
        ("bf16/fp8", 0.002, 0.008),
        ("bf16/fp8,only=values", 0.0002, 0.001),
        ("bf16/fp8_e5m2", 0.01, 0.04),
        ("bf16/fp8,scales=200", 0.07, 0.28),
        ("fp8/bf16", 0.011, 0.044),
    ],
)
def test_kl_is_within_a_factor_of_two_of_an_independent_emulation(replay, name, low, high):
    assert low <= mean_kl(replay(name)) <= high


@pytest.mark.parametrize("name", ["bf16/fp8", "fp8/bf16"])
def test_batching_matters_far_less_than_the_variant(replay, name):
    together = replay(name)[:3]
    alone = [replay(name, slice(row, row + 1))[0] for row in range(3)]
    assert abs(mean_kl(alone) - mean_kl(together)) < mean_kl(together) / 5


def test_resuming_from_the_first_flip_gives_the_text_of_plain_decoding(replay):
    # A float32 cache, since rounding would amplify the last bits in which two paths differ.
    texts = [replay.texts[row - 1] for row in range(3)] + replay.texts[3:4]
    prompts, session = replay.prompts[:4], replay.session("bf16/fp32")
    plain = session.generate(prompts, 16, ignore)
    session.replay(prompts, texts, ignore)
    resumed = session.generate(prompts, 16, ignore)
    assert [text.token_ids for text in resumed] == [text.token_ids for text in plain]


def test_truncation_and_not_rounding_to_nearest_matches_vllms_cpu_kernel(engine):
    lines = (ROOT / "tests/fixtures/vllm-cpu-fp8.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    prompts = [row["prompt_ids"] for row in rows]
    texts = [Scores(row["token_ids"], *[np.empty(0)] * 3) for row in rows]
    engine.prepare([parse_variant("bf16/bf16")], Progress())

    def measured(name):
        return np.concatenate([row["logprobs"][name] for row in rows])

    def emulated(name):
        session = engine.open(parse_variant(name), Needs(192, len(rows), 48, 2), Progress())
        return np.concatenate([each.logprobs for each in session.replay(prompts, texts, ignore)])

    baseline = emulated("bf16/bf16")
    for name in ("bf16/fp8", "bf16/fp8_e5m2"):
        real_nats = measured("bf16/bf16") - measured(name)
        for rounding in ("nearest", "truncate"):
            loss_nats = baseline - emulated(f"{name},rounding={rounding}")
            correlation = np.corrcoef(real_nats, loss_nats)[0, 1]
            print(
                f"{name}, {rounding}: correlation {correlation:.2f}, mean loss "
                f"{loss_nats.mean():.4f} nats against {real_nats.mean():.4f} measured"
            )
            # The arithmetic's last bits decide how some values round. The mean's standard error
            # is about 8% of the measured loss.
            if rounding == "truncate":
                assert correlation > 0.7
                assert loss_nats.mean() == pytest.approx(real_nats.mean(), rel=0.35)
            else:
                assert correlation < 0.4
                assert loss_nats.mean() < 0.5 * real_nats.mean()


def test_saturation_is_degraded_and_the_baseline_against_itself_is_not(engine):
    variants = ["bf16/bf16", "bf16/bf16", "bf16/fp8,scales=0.005"]
    result = run(engine, WRITING[:12], variants, max_tokens=24)
    assert result.runs["verdict"].tolist() == ["within_margin", "within_margin", "degraded"]
    assert set(result.runs["origin"]) == {"emulated"}
    summary = result.summary()
    assert summary["mean_kl"].tolist() == pytest.approx(result.runs["mean_kl_nats"].tolist())
    assert SMALL_MODEL in summary["scope"][2]
    assert result.summary(kl_nats=1e-12)["verdict"].tolist()[:2] == ["inconclusive"] * 2


def test_two_prompts_never_earn_approval_however_often_they_are_repeated(engine):
    result = run(engine, WRITING[:2] * 6, ["bf16/bf16", "bf16/int8"], max_tokens=4)
    assert result.runs["verdict"].tolist() == ["inconclusive"] * 2
    assert result.summary()["more_prompts"].tolist() == [10, 10]


def test_korean_and_emoji_stay_whole(engine):
    tokenizer, _ = engine.prepare([parse_variant("bf16/bf16")], Progress())
    text = "한국어 👩‍🚀 <s> **bold**\n\tend"
    token_ids = tokenizer.encode(text)
    pieces = tokenizer.pieces(token_ids)
    assert "".join(pieces) == text
    assert len(pieces) == len(token_ids) and "" in pieces
    assert tokenizer.pieces(token_ids[:1]) == ["\ufffd"]


def test_a_transcript_replays_its_recorded_turns(engine):
    call = {"function": {"name": "set_timer", "arguments": '{"minutes": 5}'}}
    messages = [
        {"role": "user", "content": "Five minutes, please."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "started"},
        {"role": "assistant", "content": "타이머 started."},
    ]
    transcript = Prompt(messages=messages, tools=prompt_set("tools")[0].tools[1:2])
    result = run(engine, [transcript], None, max_tokens=4)
    replayed = result.tokens_of(result.run_rows[1]).groupby("prompt_index")["text"].sum()
    assert json.loads(replayed[0].removesuffix("<|im_end|>\n"))["arguments"] == {"minutes": 5}
    assert replayed[1] == "타이머 started.<|im_end|>\n"
    assert result.prompts["cluster"].tolist() == [0, 0]
    assert set(result.prompts["tool_format"]) == {"system prompt"}
    assert result.tasks()["Result"].tolist() == ["uninformative"]


def test_needles_fill_their_length_and_make_a_heat_map(engine):
    result = run(engine, "needles,lengths=256,depths=0+1", None, max_tokens=20)
    assert result.prompts["prompt_tokens"].between(215, 235).all()
    (cells,) = result.charts()["Needles found, 1. bf16/bf16"].data
    assert np.shape(cells.z) == (2, 1)
    assert result.outputs["correct"].any()


def test_a_prompt_that_is_too_long_is_named(engine):
    prompts = ["short", Prompt.from_text("word " * 9000, label="big.csv line 3")]
    with pytest.raises(InputError, match=r"big.csv line 3 \(9,0\d\d tokens\).* 8,192"):
        run(engine, prompts, None)
    assert store.read("experiments").empty


def test_finished_runs_are_kept_when_a_later_one_stops(engine):
    class StopsAtFp8(Progress):
        def phase(self, phase, detail=""):
            if detail == "bf16/fp8":
                raise Cancelled

    with pytest.raises(Cancelled):
        run(engine, ["Hello"], None, StopsAtFp8(), max_tokens=2)
    assert experiment("trial").warnings == ["Not finished: bf16/fp8."]
