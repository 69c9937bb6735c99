"""The token view: one script and one payload, for pages, notebooks and reports alike."""

import base64
import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.rows import RunRow
from workbench.core.scores import common_prefix_length
from workbench.core.words import with_code
from workbench.quality.analysis.results import Results
from workbench.views.theme import variant_colour

SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
STYLE = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
# A view of a whole experiment takes its worst prompts until it holds this many replayed tokens.
_MOST_TOKENS = 20_000


@dataclass(frozen=True, repr=False)
class TokenView:
    data: dict[str, Any]

    @property
    def fragment(self) -> str:
        """HTML that needs nothing from outside. Users' text reaches it only as JSON strings."""
        payload = json.dumps(self.data).replace("<", "\\u003c")
        return (
            f"<style>{STYLE}</style><div></div><script>{{{SCRIPT}\n"
            f"showTokens(document.currentScript.previousElementSibling, {payload});}}</script>"
        )

    def _repr_html_(self) -> str:
        page = f'<meta charset="utf-8"><body style="background:Canvas">{self.fragment}'
        frame = 'sandbox="allow-scripts" style="width:100%;height:720px;border:0"'
        return f'<div><iframe {frame} srcdoc="{html.escape(page)}"></iframe></div>'


def build(
    results: Results,
    runs: list[RunRow],
    prompt_index: int | None = None,
    near_tie_nats: float | None = None,
) -> TokenView:
    """A view of these runs beside the baseline, on one prompt or on the worst ones."""
    baseline = results.run_rows[0]
    indices = [prompt_index] if prompt_index is not None else _worst_prompts(results, runs)
    tokens = results.tokens_in(indices).sort_values("position")
    replays = dict(iter(tokens.groupby(["prompt_index", "run_id"])))
    texts = results.prompts.set_index("prompt_index")["text"]
    prompts = []
    for index in indices:
        control = replays[index, baseline["run_id"]]
        compared = [replays[index, run["run_id"]] for run in runs]
        longest = max(control, *compared, key=len)
        prompts.append(
            {
                "number": int(index) + 1,
                "text": texts[index],
                "outputs": _outputs(results, index),
                "pieces": longest["text"].tolist(),
                "tokenIds": _packed(longest["token_id"], "<u4"),
                "margins": _packed(longest["baseline_margin_nats"], "<f4"),
                "baseline": _top(control, "baseline_"),
                "control": _replay(control),
                "replays": [_replay(rows) for rows in compared],
            }
        )
    mentioned = [*tokens["top_ids"], *tokens["baseline_top_ids"].dropna()]
    vocabulary = results.vocabulary.drop_duplicates("token_id").set_index("token_id")["text"]
    shown = vocabulary[vocabulary.index.isin(np.unique(np.concatenate(mentioned)))]
    return TokenView(
        {
            "baseline": _named(results, baseline),
            "variants": [_named(results, run) for run in runs],
            "prompts": prompts,
            "promptCount": len(results.prompts),
            "vocabulary": {str(token_id): text for token_id, text in shown.items()},
            "lowerBound": baseline["kl_method"] != "exact",
            "nearTieNats": results.margins.near_tie_nats
            if near_tie_nats is None
            else near_tie_nats,
        }
    )


def _worst_prompts(results: Results, runs: list[RunRow]) -> list[int]:
    rows = results.scores[results.scores["run_id"].isin([run["run_id"] for run in runs])]
    ranked = rows["kl_nats"].fillna(np.inf).groupby(rows["prompt_index"]).agg(["sum", "size"])
    ranked = ranked.sort_values("sum", ascending=False, kind="stable")
    count = max(1, int((ranked["size"].cumsum() <= _MOST_TOKENS).sum()))
    return [int(index) for index in ranked.index[:count]]


def _named(results: Results, run: RunRow) -> dict[str, Any]:
    name = results.name_of(run)
    return {"name": with_code(name), "colour": variant_colour(name), "position": run["position"]}


def _outputs(results: Results, prompt_index: int) -> list[dict[str, Any]]:
    rows = results.outputs[results.outputs["prompt_index"] == prompt_index].set_index("run_id")
    token_ids, pieces = rows["token_ids"].map(list), rows["pieces"].map(list)
    runs = results.run_rows
    outputs = []
    for run in runs:
        first, own = token_ids[runs[0]["run_id"]], token_ids[run["run_id"]]
        split = None if own == first else common_prefix_length(first, own)
        outputs.append(_named(results, run) | {"pieces": pieces[run["run_id"]], "split": split})
    return outputs


def _replay(rows: pd.DataFrame) -> dict[str, Any]:
    # A token without a distribution is as far from the baseline as any can be.
    kl, flipped = _packed(rows["kl_nats"].fillna(np.inf), "<f4"), _packed(rows["flipped"], "u1")
    return {"kl": kl, "flipped": flipped, "top": _top(rows, "")}


def _top(rows: pd.DataFrame, prefix: str) -> dict[str, Any]:
    ids = np.stack(list(rows[f"{prefix}top_ids"]))
    logprobs = np.ma.stack(list(rows[f"{prefix}top_logprobs_nats"])).filled(np.nan)
    # Thousandths of a nat in 16 bits, which keeps a long output's payload small.
    millinats = np.fmin(np.round(logprobs * -1000), 65535).clip(0)
    return {"k": ids.shape[1], "ids": _packed(ids, "<u4"), "millinats": _packed(millinats, "<u2")}


def _packed(values: Any, dtype: str) -> str:
    return base64.b64encode(np.asarray(values).astype(dtype).tobytes()).decode()
