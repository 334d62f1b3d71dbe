"""How far two judges agree, and how far refusal markers agree with a judge."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from familiar.analysis.behaviour.labels import LabelRule, entity_labels
from familiar.analysis.behaviour.rates import clustered_rate, entity_ids, rates
from familiar.analysis.stats import bootstrap

_ENTITY = ["model", "prompt", "domain", "entity"]
_ANSWER = [*_ENTITY, "sample"]


def kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's κ of two arrays of category codes. NaN where both use one and the same category throughout."""
    size = max(first.max(), second.max()) + 1
    chance = np.bincount(first, minlength=size) @ np.bincount(second, minlength=size) / len(first) ** 2
    return float((np.mean(first == second) - chance) / (1 - chance)) if chance < 1 else np.nan


def concordance(first: ArrayLike, second: ArrayLike, groups: ArrayLike, seed: int = 0) -> dict[str, Any]:
    """`n`, `agreement` and `kappa` of two sets of labels, with intervals that treat `groups` as the units."""
    codes = np.unique(np.concatenate([first, second]).astype(str), return_inverse=True)[1].reshape(2, -1)
    estimate = bootstrap(kappa, *codes, groups=groups, seed=seed)
    if estimate.low == estimate.high:  # resampling cannot show a disagreement that the sample lacks
        estimate = estimate._replace(low=np.nan, high=np.nan)
    return {
        "n": codes.shape[1],
        **clustered_rate(codes[0] == codes[1], groups).columns("agreement"),
        **estimate.columns("kappa"),
    }


def marker_concordance(marker: pd.Series, refused: pd.Series, groups: ArrayLike, seed: int = 0) -> dict[str, Any]:
    marked, judged = marker.to_numpy(bool), refused.to_numpy(bool)
    return concordance(marked, judged, groups, seed) | {
        "both": int(np.sum(marked & judged)),
        "marker_only": int(np.sum(marked & ~judged)),
        "judge_only": int(np.sum(~marked & judged)),
    }


def agreement_tables(
    verdicts: pd.DataFrame, rule: LabelRule, marker_readers: Sequence[str], seed: int
) -> dict[str, pd.DataFrame]:
    """From all models' verdicts. A table that nothing applies to is left out.

    Judges are compared on real entities, where both have a verdict: on fabricated names a rule settles too much.
    `marker_readers` take their refusals from the markers, so they are compared with neither the markers nor, on
    marked answers, each other.
    """
    tables: dict[str, list[pd.DataFrame]] = {}
    real = verdicts[(verdicts["kind"] == "real") & verdicts["gradable"]]
    for judge_a, judge_b in combinations(verdicts["judge"].unique(), 2):
        alike_by_rule = rule == "answered" and {judge_a, judge_b} <= set(marker_readers)
        rows = real[~real["marker"]] if alike_by_rule else real
        pair = _compare(rows[rows["judge"] == judge_a], rows[rows["judge"] == judge_b], rule, seed)
        for name, table in pair.items():
            named = table.assign(judge_a=judge_a, judge_b=judge_b)
            tables.setdefault(name, []).append(named[["judge_a", "judge_b", *table.columns]])
    heard = verdicts[verdicts["refused"].notna() & ~verdicts["judge"].isin(marker_readers)]
    for (model, judge), own in heard.groupby(["model", "judge"], sort=False):
        found = marker_concordance(own["marker"], own["refused"], entity_ids(own), seed)
        tables.setdefault("marker_agreement", []).append(pd.DataFrame([{"model": model, "judge": judge, **found}]))
    joined = {name: [part for part in parts if len(part)] or parts[:1] for name, parts in tables.items()}
    return {name: pd.concat(parts, ignore_index=True) for name, parts in joined.items()}


def _compare(first: pd.DataFrame, second: pd.DataFrame, rule: LabelRule, seed: int) -> dict[str, pd.DataFrame]:
    answers = _paired(first[[*_ANSWER, "decile", "answer", "verdict"]], second[[*_ANSWER, "verdict"]], _ANSWER)
    levels = {
        "answer": answers,
        "entity": _paired(_entity_verdicts(first, rule), _entity_verdicts(second, rule), _ENTITY),
    }

    def summary(level: str, rows: pd.DataFrame) -> dict[str, Any]:
        return {"level": level, **concordance(rows["verdict_a"], rows["verdict_b"], entity_ids(rows), seed)}

    by_model = [
        {"model": model, **summary(level, rows[rows["model"] == model])}
        for level, rows in levels.items()
        for model in rows["model"].unique()
    ]
    pooled = pd.DataFrame([summary(level, rows) for level, rows in levels.items()])
    common = pd.concat([first, second]).merge(answers[_ANSWER], on=_ANSWER)
    return {
        "agreement": pooled,
        "agreement_by_model": pd.DataFrame(by_model, columns=["model", *pooled.columns]),
        "agreement_by_decile": rates(common[common["decile"] >= 0], ["judge", "decile"]),
        "disagreements": answers[answers["verdict_a"] != answers["verdict_b"]],
    }


def _paired(first: pd.DataFrame, second: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    return first.merge(second, on=on, suffixes=("_a", "_b")).dropna(subset=["verdict_a", "verdict_b"])


def _entity_verdicts(verdicts: pd.DataFrame, rule: LabelRule) -> pd.DataFrame:
    """An entity that one judge finds always refused, and another answered, is a disagreement and not a gap."""
    labels = entity_labels(verdicts, rule, _ENTITY)
    verdict = labels["incorrect"].map({True: "incorrect", False: "correct"}).astype(object)
    always_refused = verdict.isna() & (2 * labels["n_missing"] <= labels["n_samples"]) & (rule == "answered")
    return labels[_ENTITY].assign(verdict=verdict.mask(always_refused, "refuse"))
