"""Replaying a measured experiment's tokens in the torch engine. No server is contacted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from workbench import store
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.rows import RunRow
from workbench.core.scores import Scores
from workbench.core.variants import Variant
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Tokenizer
from workbench.engines.warm.pool import EnginePool
from workbench.jobs.cross_check_spec import CrossCheckSpec, measured_arms
from workbench.quality.analysis.arms import Arms
from workbench.quality.analysis.format_or_kernel import Finding, Shifts, behaviours, explain, shift
from workbench.quality.analysis.intervals import Floats
from workbench.quality.prompts.cases import build_cases
from workbench.quality.prompts.rendering import Renderer
from workbench.quality.spec import QualitySpec

# Spread over the experiment. More would take longer and hardly move the answer.
MOST_PROMPTS = 128


def run_cross_check(spec: CrossCheckSpec, pool: EnginePool, progress: Progress) -> None:
    arms, request = measured_arms(spec.experiment_id)
    replayer = _Replayer(spec, arms, pool, progress)
    baseline = arms.runs[0]
    replayer.rebuild(request)
    candidates = [run for run in arms.runs if not arms.is_control(run)]
    progress.expect(len(replayer.prompts) * (1 + len(candidates)))
    before = replayer.emulated(baseline, arms.as_ran(baseline))
    stamp: Finding = {"experiment_id": spec.experiment_id, "checked_at": datetime.now(UTC)}
    rows = [stamp | {"run_id": r["run_id"]} | _check(replayer, r, before) for r in candidates]
    # It may have been deleted meanwhile, and these rows must not outlive it.
    measured_arms(spec.experiment_id)
    store.save(f"cross-check-{stamp['checked_at']:%s%f}", {"cross_checks": rows})


def _check(replayer: "_Replayer", run: RunRow, before: Floats) -> Finding:
    variant = replayer.arms.as_ran(run)
    measured_before, measured = replayer.measured(replayer.arms.runs[0]), replayer.measured(run)
    known = np.isfinite(measured_before + measured)
    try:
        if not known.any():
            raise InputError("The server gave no finite logprobs.")
        emulated = replayer.emulated(run, variant)
    except InputError as problem:
        return {"outcome": "not_emulated", "prompts": 0, "tokens": 0, "obstacle": str(problem)}
    shifts = Shifts(
        replayer.tokens["cluster"].to_numpy()[known],
        shift(measured_before, measured)[known],
        shift(before, emulated)[known],
        shift(measured_before, before)[known],
    )
    tried = behaviours(variant) if shifts.falls_short else {}
    replayer.progress.expect(len(replayer.prompts) * len(tried))
    replays = {name: shift(before, replayer.emulated(run, each)) for name, each in tried.items()}
    return explain(shifts, {name: values[known] for name, values in replays.items()})


@dataclass
class _Replayer:
    spec: CrossCheckSpec
    arms: Arms
    pool: EnginePool
    progress: Progress
    # The token ids of each chosen prompt, by its index; and the baseline's tokens after them.
    prompts: dict[int, list[int]] = field(default_factory=dict)
    tokens: pd.DataFrame = field(default_factory=pd.DataFrame)

    def rebuild(self, request: QualitySpec) -> None:
        """Prompts are stored by hash alone. Only those that come out the same are replayed."""
        baseline = self.arms.runs[0]
        engine = self.pool.torch(self._spec_for(baseline))
        tokenizer, limit_tokens = engine.prepare([self.arms.as_ran(baseline)], self.progress)
        stored = store.read("prompts", experiment_id=self.spec.experiment_id)
        rebuilt: dict[str, list[int]] = {}
        for found in self._renderings(request, tokenizer, limit_tokens):
            rebuilt |= found
            if stored["prompt_sha256"].isin(rebuilt).all():
                break
        same = stored[stored["prompt_sha256"].isin(rebuilt)].sort_values("prompt_index")
        if same.empty:
            raise InputError(
                f"With {engine.model} here, the prompts do not become the tokens that were "
                "measured. The tokenizer, the chat template or a date in the template differs."
            )
        chosen = same.iloc[
            np.unique(np.linspace(0, len(same) - 1, MOST_PROMPTS).round().astype(int))
        ]
        hashes = zip(chosen["prompt_index"], chosen["prompt_sha256"], strict=True)
        self.prompts = {int(index): rebuilt[sha256] for index, sha256 in hashes}
        tokens = self._tokens_of(baseline).merge(chosen[["prompt_index", "cluster"]])
        self.tokens = tokens.sort_values(["prompt_index", "position"], ignore_index=True)

    def measured(self, run: RunRow) -> Floats:
        """For the baseline this is its replay too, so that both sides took the same path."""
        rows = self.tokens[["prompt_index", "position"]].merge(self._tokens_of(run), how="left")
        return rows["logprob_nats"].to_numpy(np.float64, na_value=np.nan)

    def emulated(self, run: RunRow, variant: Variant) -> Floats:
        if variant.scales == "dataset":
            raise InputError("Its scales are in a checkpoint that only the server has.")
        engine = self.pool.torch(self._spec_for(run))
        engine.prepare([variant], self.progress)
        texts = {
            index: Scores.unscored(rows["token_id"].tolist(), 2)
            for index, rows in self.tokens.groupby("prompt_index")
        }
        prompts = [self.prompts[int(str(index))] for index in texts]
        replies = list(texts.values())
        longest = max(len(p) + len(t.token_ids) for p, t in zip(prompts, replies, strict=True))
        session = engine.open(variant, Needs(longest, top_k=2), self.progress)
        self.progress.phase("replay", variant.name)
        size, logprobs = session.batch_size(longest), []
        for start in range(0, len(prompts), size):
            batch = slice(start, start + size)
            scores = session.replay(prompts[batch], replies[batch], self.progress.advance)
            logprobs += [each.logprobs for each in scores]
        return np.concatenate(logprobs).astype(np.float64)

    def _spec_for(self, run: RunRow) -> EngineSpec:
        # A stored request may be from someone's file, so only this caller can trust a model's code.
        model, trusted = self.arms.identity(run)[0], self.spec.trust_remote_code
        return EngineSpec.checked(model=model, engine="torch", trust_remote_code=trusted)

    def _renderings(
        self, request: QualitySpec, tokenizer: Tokenizer, limit_tokens: int | None
    ) -> Iterator[dict[str, list[int]]]:
        """Generated prompts fill the limit, which was the model's, a flag's or a server's."""
        served = min(
            filter(None, (r["max_model_len_tokens"] for r in self.arms.runs)), default=None
        )
        renderer = Renderer(tokenizer, request.chat_template, request.thinking)
        for limit in dict.fromkeys([limit_tokens, served, request.flags.max_model_len]):
            try:
                cases = build_cases(request, renderer, limit)
            except InputError:
                continue
            yield {case.row()["prompt_sha256"]: case.token_ids for case in cases}

    def _tokens_of(self, run: RunRow) -> pd.DataFrame:
        columns = ["prompt_index", "position", "token_id", "logprob_nats"]
        return store.read(
            "tokens", columns, experiment_id=run["experiment_id"], run_id=run["run_id"]
        )
