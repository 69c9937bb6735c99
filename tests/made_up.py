"""A made-up comparison of any text and size, for tests of how results are shown."""

import numpy as np
import pandas as pd

from workbench import store
from workbench.core.prompt import Prompt
from workbench.core.scores import Scores
from workbench.engines.base import Resolved
from workbench.engines.records import experiment_row, run_row
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Tokenizer
from workbench.quality.measure.passes import Outcome
from workbench.quality.measure.run_tables import run_tables
from workbench.quality.prompts.cases import Case


class ByteTokenizer(Tokenizer):
    has_chat_template = False

    def encode(self, text, special_tokens=True):
        return list(text.encode())

    def encode_chat(self, messages, tools=None, **options):
        raise NotImplementedError

    def decode_many(self, sequences):
        return [bytes(token_ids).decode(errors="replace") for token_ids in sequences]


class NoEngine:
    name, origin, device = "torch", "emulated", None


def save_comparison(text, flips, experiment_id="made-up"):
    """The baseline writes `text`, a byte to a token. The variant's top token differs at `flips`."""
    token_ids = list(text.encode())
    top_ids = (np.array(token_ids)[:, None] + np.arange(20)).astype(np.int32) % 256
    top = np.tile(np.log(0.5) * np.arange(1, 21, dtype=np.float32), (len(token_ids), 1))
    baseline = Scores(token_ids, top[:, 0], top_ids, top, "length")
    swapped = top_ids.copy()
    swapped[flips, :2] = swapped[flips, 1::-1]
    logprobs = np.where(swapped[:, 0] == token_ids, top[:, 0], top[:, 1])
    own = Scores(swapped[:, 0].tolist(), top[:, 0], swapped, top, "length")
    outcomes = [
        [Outcome(baseline, baseline, baseline)],
        [Outcome(own, baseline, Scores(token_ids, logprobs, swapped, top))],
    ]
    spec = EngineSpec(kind="quality", name=text[:200])
    cases = [Case(Prompt.from_text(text[:200]), [1], None)]
    tables = {
        "experiments": [experiment_row(experiment_id, spec, NoEngine, "made up")],
        "prompts": [cases[0].row() | {"experiment_id": experiment_id, "prompt_index": 0}],
    }
    for position, variant in enumerate(spec.parsed_variants):
        run = run_row(experiment_id, position, variant, NoEngine, Resolved(True, "lower_bound"))
        tables |= run_tables(run, cases, outcomes[0], outcomes[position], ByteTokenizer())
        store.save(run["run_id"], tables | {"runs": pd.DataFrame([run])})
        tables = {}
    return experiment_id
