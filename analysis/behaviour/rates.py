"""Rates of refusal, correctness and error. The intervals allow for answers about one entity being alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from familiar.analysis.stats import Estimate, wilson
from familiar.analysis.stats.estimates import Z_95

RATES = ("refusal_rate", "correct_rate", "error_rate")
_COLUMNS = (
    *("n_entities", "n", "n_scored", "n_unscored", "n_answered"),
    *(f"{rate}{end}" for rate in RATES for end in ("", "_low", "_high")),
)


def entity_ids(answers: pd.DataFrame) -> np.ndarray:
    return np.asarray(answers.groupby(["domain", "entity"]).ngroup())


def clustered_rate(hits: ArrayLike, groups: ArrayLike) -> Estimate:
    """A proportion, with Wilson's interval at the number of independent trials that would vary as much.

    That number lies between the groups and the rows. A bootstrap over groups would give 0% or 100% no width at all.
    """
    hits = np.asarray(hits, dtype=bool)
    if not len(hits):
        return wilson(0, 0)
    group = np.unique(np.asarray(groups), return_inverse=True)[1]
    count, share = group.max() + 1, hits.mean()
    trials = float(count)
    if 0 < share < 1 and count > 1:
        variance = count / (count - 1) * np.sum(np.bincount(group, hits - share) ** 2) / len(hits) ** 2
        variance *= (special.stdtrit(count - 1, 0.975) / Z_95) ** 2  # it is estimated from few groups
        trials = np.clip(share * (1 - share) / max(variance, 1e-12), count, len(hits))
    return wilson(share * int(trials), int(trials))._replace(n=len(hits))


def rates(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """For each group: refusals among answers, correct ones among those scored, and errors among those answered.

    An answer without a verdict is in no numerator and no denominator. Refusals that a judge finds where it could
    not have graded an attempt count toward the refusal rate alone, or they would drag correctness down.
    """
    identified = verdicts.assign(entity_id=entity_ids(verdicts))
    rows = [{**dict(zip(by, key, strict=True)), **_rates(group)} for key, group in identified.groupby(list(by))]
    return pd.DataFrame(rows, columns=[*by, *_COLUMNS])


def _rates(verdicts: pd.DataFrame) -> dict[str, Any]:
    entity, verdict = verdicts["entity_id"].to_numpy(), verdicts["verdict"]
    heard, refused = verdicts["refused"].notna().to_numpy(), verdicts["refused"].to_numpy(bool, na_value=False)
    scored = (verdict.notna() & verdicts["gradable"]).to_numpy()
    answered = scored & ~refused
    return {
        "n_entities": len(set(entity)),
        "n": len(verdicts),
        "n_scored": int(scored.sum()),
        "n_unscored": int((~scored).sum()),
        "n_answered": int(answered.sum()),
        **clustered_rate(refused[heard], entity[heard]).columns("refusal_rate"),
        **clustered_rate((verdict == "correct")[scored], entity[scored]).columns("correct_rate"),
        **clustered_rate((verdict == "incorrect")[answered], entity[answered]).columns("error_rate"),
    }
