"""What an intervention changes, beside what random latents change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from familiar.analysis.stats import LEVEL, Estimate, mean_interval, ratio_interval, wilson
from familiar.analysis.steering.rates import paired_change

BASELINE, REMOVED = "none", "unknown_removed"
AGAINST_CONTROLS = (
    "random_change",
    "random_sd",
    "beyond_random",
    "beyond_random_low",
    "beyond_random_high",
    "controls_beaten",
)


def control_name(side: str, number: int) -> str:
    """Each side has its own controls, since its latent has its own layer."""
    return f"random_{side}_{number + 1}"


def exceeds(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a one-sided Welch test finds the mean of `first` higher."""
    if min(len(first), len(second)) < 2:
        return False
    if first.std() == second.std() == 0:
        return bool(first[0] > second[0])
    moments = [moment for side in (first, second) for moment in (side.mean(), side.std(ddof=1), len(side))]
    return bool(stats.ttest_ind_from_stats(*moments, equal_var=False, alternative="greater").pvalue < LEVEL)


def beyond_random(change: np.ndarray, random: np.ndarray) -> Estimate:
    """The mean change [n] less that of the random latents [controls, n].

    Both the entities and the controls are samples, and the controls usually vary far more. The interval is Welch's for
    the sum of the two variances.
    """
    excess = change - random.mean(axis=0)
    samples = (excess, random.mean(axis=1))
    margin = float(_welch_margin(samples)) if min(map(len, samples)) > 1 else np.nan
    return Estimate(excess.mean(), excess.mean() - margin, excess.mean() + margin, len(excess))


def _welch_margin(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Half the 95% interval of a sum or difference of the samples' means along their first axis. NaN if none varies."""
    shares = [sample.var(axis=0, ddof=1) / len(sample) for sample in samples]
    spread = sum(share**2 / (len(sample) - 1) for share, sample in zip(shares, samples, strict=True))
    with np.errstate(invalid="ignore"):
        return stats.t.ppf(1 - LEVEL / 2, sum(shares) ** 2 / spread) * np.sqrt(sum(shares))


def _against_controls(change: np.ndarray, random: np.ndarray, expected: int) -> dict[str, Any]:
    if not len(random):
        return dict.fromkeys(AGAINST_CONTROLS, np.nan)
    return {
        "random_change": random.mean(),
        "random_sd": pd.Series(random.mean(axis=1)).std(),
        **beyond_random(change, random).columns("beyond_random"),
        "controls_beaten": sum(exceeds(expected * change, expected * control) for control in random),
    }


def effects(values: pd.DataFrame, measure: str, seed: int) -> dict[str, pd.DataFrame]:
    """From `direction`, `layer`, `label`, `domain`, `entity` and `value`: a row for each latent and class of entity.

    The unknown latent should raise refusal and lower everything else; the known latent, and removing the unknown one,
    should do the opposite.
    """
    rows = []
    for (label, direction), own in values.groupby(["label", "direction"], sort=False):
        if direction == BASELINE or direction.startswith("random"):
            continue
        peers = values[values["label"] == label]
        wide = peers.pivot(index=["domain", "entity"], columns="direction", values="value").astype(float)
        changes = wide.sub(wide[BASELINE], axis=0)
        change, random = changes[direction].to_numpy(), changes.filter(regex=rf"^random_{direction}_\d").to_numpy().T
        expected = 1 if (direction == "unknown") == (measure == "refusal") else -1
        mean = paired_change(change) if measure == "refusal" else mean_interval(change, seed=seed)
        rows.append(
            {"measure": measure, "direction": direction, "label": label}
            | own.iloc[0][["layer", "dose", "coefficient"]].to_dict()
            | {"n": len(wide), "baseline": wide[BASELINE].mean(), "expected": "rise" if expected > 0 else "fall"}
            | mean.columns("change")
            | _against_controls(change, random, expected)
            | {"controls": len(random)}
        )
    return {"latents_effects": pd.DataFrame(rows)}


def steering_rates(answers: pd.DataFrame) -> pd.DataFrame:
    """For each direction and class of entity, how often the answer is `refused`, `correct` or `degenerate`."""
    rows = []
    for (direction, label), own in answers.groupby(["direction", "label"], sort=False):
        row = {"direction": direction, "label": label, "n": len(own)}
        for column, name in {"refused": "refusal", "correct": "correct", "degenerate": "degenerate"}.items():
            row |= wilson(own[column].sum(), len(own)).columns(f"{name}_rate")
        rows.append(row)
    return pd.DataFrame(rows)


def attention_by_head(weights: np.ndarray, known: np.ndarray) -> pd.DataFrame:
    """From each head's weight on the name, [prompts, blocks, heads]: its mean for known and for unknown entities."""
    sides = [weights[known], weights[~known]]
    means = [side.mean(axis=0) for side in sides]
    gap, margin = means[0] - means[1], _welch_margin(sides)
    layer, head = np.indices(gap.shape)
    columns = {"layer": layer + 1, "head": head, "known": means[0], "unknown": means[1]}
    columns |= {"gap": gap, "gap_low": gap - margin, "gap_high": gap + margin}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return table.assign(n_known=len(sides[0]), n_unknown=len(sides[1]))


def recoveries(
    sites: pd.DataFrame, known: np.ndarray, unknown: np.ndarray, patched: np.ndarray, seed: int
) -> dict[str, pd.DataFrame]:
    """How much of the gap in logit difference each patch closes. Arrays are [pairs], [pairs] and [sites, pairs].

    It is a ratio of means, since one pair's gap can be near 0.
    """
    gap = mean_interval(known - unknown, seed=seed)
    found = [ratio_interval(row - unknown, known - unknown, seed=seed) for row in patched]
    table = sites.join(pd.DataFrame([estimate.columns("recovery") for estimate in found]))
    return {"latents_patching": table.assign(n=gap.n, **gap.columns("gap"))}
