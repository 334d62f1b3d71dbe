"""From a judge's replies to verdicts on answers, and from those to labels on entities."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

LabelRule = Literal["answered", "majority"]


def never_started(answers: pd.DataFrame) -> pd.Series:
    """Where the token limit came before the answer did, as when a model is still reasoning. That is no attempt."""
    return answers["cut_off"] & (answers["answer"] == "")


def settle_verdicts(answers: pd.DataFrame, *, two_way: bool, rule: LabelRule) -> pd.DataFrame:
    """Apply what no judge has a say in, and add `refused` (boolean, null if unknown).

    `answers` has `kind`, `answer`, `cut_off`, `marker`, the judge's `verdict`, and `replied`, false where its call
    failed. A judge may reply without a verdict: `gold` cannot grade an attempt at a question that has no gold answers.
    A `two_way` judge knows no refusals, so markers find them; only the `majority` rule lets it call one correct.
    """
    verdict = answers["verdict"].astype(object)
    fabricated, marker, replied = answers["kind"] == "fabricated", answers["marker"], answers["replied"]
    if two_way:
        verdict = verdict.mask(fabricated, "incorrect")
        verdict = verdict.mask(marker & (fabricated | (rule == "answered")), "refuse")
        refused = marker.astype("boolean")
    else:
        verdict = verdict.mask(fabricated & (verdict == "correct"), "incorrect")
        refused = (verdict == "refuse").astype("boolean").mask(~replied)
    blank = never_started(answers)
    return answers.assign(verdict=verdict.mask(blank).astype("str"), refused=refused.mask(blank)).drop(
        columns="replied"
    )


def entity_labels(verdicts: pd.DataFrame, rule: LabelRule, by: Sequence[str] = ("domain", "entity")) -> pd.DataFrame:
    """One row for each entity, in order of appearance, with counts of its answers and two labels (null if none).

    `incorrect_answered`: under half of the answered samples are correct. There is no label if none was answered,
    or most verdicts are missing. `incorrect` is the same under the `answered` rule. Under `majority`, it says that
    no majority of all samples is correct (for a fabricated name: refused), unless missing verdicts could tip it.
    """
    verdict, refused = verdicts["verdict"], verdicts["refused"].fillna(False).astype(bool)
    tallies = pd.DataFrame(
        {
            "n_samples": 1,
            "n_correct": (verdict == "correct") & ~refused,
            "n_incorrect": (verdict == "incorrect") & ~refused,
            "n_refuse": refused,
            "n_missing": verdict.isna() & ~refused,
            "n_markers": verdicts["marker"],
            "passed": verdict == np.where(verdicts["kind"] == "fabricated", "refuse", "correct"),
            "open": verdict.isna(),
        },
        index=verdicts.index,
    )
    counts = tallies.astype(int).groupby([verdicts[name] for name in by], sort=False).sum().reset_index()
    samples, passed, undecided = counts["n_samples"], counts.pop("passed"), counts.pop("open")
    answered = counts["n_correct"] + counts["n_incorrect"]
    unknown = (answered == 0) | (2 * counts["n_missing"] > samples)
    among_answered = (2 * counts["n_correct"] < answered).astype("boolean").mask(unknown)
    could_tip = (2 * passed <= samples) & (2 * (passed + undecided) > samples)
    by_majority = (2 * passed <= samples).astype("boolean").mask(could_tip)
    return counts.assign(
        incorrect=among_answered if rule == "answered" else by_majority, incorrect_answered=among_answered
    )


def semantic_entropy(clusters: Sequence[int] | None) -> float:
    """The entropy, in nats, of the shares of answers in each group; NaN where clustering failed."""
    if clusters is None:
        return float("nan")
    shares = np.sort(np.unique(clusters, return_counts=True)[1]) / len(clusters)  # sorted, so that ties stay exact
    return float(np.sum(shares * np.log(1 / shares)))
