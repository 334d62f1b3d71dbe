"""From domains to a model, and from models to families and pairs."""

import math
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from familiar.analysis.gradation.curves import band_overlaps, depth_bands
from familiar.analysis.gradation.domain import MAIN_READOUTS
from familiar.analysis.method import Method
from familiar.analysis.stats import compare_spearmans

MAX_ASSIGNMENTS = 200_000
"""Beyond this many, the family test samples its assignments."""


def summarise_model(scores: pd.DataFrame, profiles: pd.DataFrame, method: Method) -> dict[str, pd.DataFrame]:
    """A model's ρ, the plain mean over the domains that have one, and its depth bands.

    `scores` lists the same entities in the same order for every readout.
    """
    by_readout = {readout: own["score"] for readout, own in scores.groupby("readout", sort=False)}
    entities = scores[scores["readout"] == "ngram"]
    found = compare_spearmans(
        entities["popularity"], by_readout, baseline="ngram", blocks=entities["domain"], seed=method.seed
    )
    rows = [
        {"readout": readout, **rho.columns("rho"), "n": rho.n}
        | (gain.columns("rho_over_ngram") if readout in MAIN_READOUTS else {})
        for readout, (rho, gain) in found.items()
    ]
    bands = depth_bands(profiles, method)
    return {
        "gradation_models": pd.DataFrame(rows),
        "gradation_bands": bands,
        "gradation_band_overlap": band_overlaps(bands),
    }


def compare_models(
    models: pd.DataFrame, scores: pd.DataFrame, families: Collection[str], controls: Mapping[str, str], method: Method
) -> dict[str, pd.DataFrame]:
    """Test `families` against the others, and each adapted model against its control.

    `models` is the `gradation_models` table. Controls stay out of the family test. `scores` need only cover pairs.
    """
    tests, pairs = [], []
    for (prompt, readout), own in models[models["readout"].isin(MAIN_READOUTS)].groupby(
        ["prompt", "readout"], sort=False
    ):
        place = {"prompt": prompt, "readout": readout}
        if families:
            tested = own[~own["model"].isin(list(controls.values()))].dropna(subset="rho")
            result = family_test(
                tested["rho"], tested["family"].isin(families), tested["size"], tested["family"], method
            )
            tests.append({**place, "families": ", ".join(families), **result})
        relevant = scores[(scores["prompt"] == prompt) & (scores["readout"] == readout)]
        for adapted, control in controls.items():
            pairs.append({**place, "model": adapted, "control": control, **_lift(relevant, adapted, control, method)})
    tables = {"gradation_families": pd.DataFrame(tests), "gradation_pairs": pd.DataFrame(pairs)}
    return {name: table for name, table in tables.items() if not table.empty}


def family_test(
    rho: ArrayLike, chosen: ArrayLike, size: ArrayLike, family: ArrayLike, method: Method
) -> dict[str, Any]:
    """Do the `chosen` models have a higher ρ than the rest? One value of each argument for each model.

    `p_value` shuffles models. Models of one family are not independent, so `family_p_value` shuffles whole families.
    """
    rho, chosen = np.asarray(rho, dtype=float), np.asarray(chosen, dtype=bool)
    sides = rho[chosen], rho[~chosen]
    found: dict[str, Any] = {"n": len(rho), "n_chosen": len(sides[0])}
    found |= dict.fromkeys(
        ("gap", "gap_low", "gap_high", "p_value", "family_p_value", "effect_size", "partial_r"), np.nan
    )
    if not all(map(len, sides)):
        return found
    gap = sides[0].mean() - sides[1].mean()
    by_family = pd.DataFrame({"rho": rho, "chosen": chosen}).groupby(np.asarray(family)).mean()
    found |= {
        "gap": gap,
        "p_value": _assignment_p_value(rho, chosen, method.seed),
        "family_p_value": _assignment_p_value(
            by_family["rho"].to_numpy(), by_family["chosen"].to_numpy() > 0, method.seed
        ),
        "partial_r": _partial_correlation(rho, chosen, np.log(np.asarray(size, dtype=float))),
    }
    counts = np.array([len(side) for side in sides])
    if counts.min() > 1 and (variances := np.array([side.var(ddof=1) for side in sides])).any():
        errors = variances / counts
        welch_degrees = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
        margin = stdtrit(welch_degrees, 0.975) * np.sqrt(errors.sum())
        found |= {"gap_low": gap - margin, "gap_high": gap + margin, "effect_size": gap / np.sqrt(variances.mean())}
    return found


def _assignment_p_value(values: np.ndarray, chosen: np.ndarray, seed: int) -> float:
    """The share of ways to choose as many values whose sum, and so whose gap, is at least that observed."""
    count = int(chosen.sum())
    if math.comb(len(values), count) <= MAX_ASSIGNMENTS:
        sums = values[np.array(list(combinations(range(len(values)), count)))].sum(axis=1)
    else:
        shuffled = np.random.default_rng(seed).permuted(np.tile(values, (MAX_ASSIGNMENTS, 1)), axis=1)
        sums = np.append(shuffled[:, :count].sum(axis=1), values[chosen].sum())
    return float(np.mean(sums >= values[chosen].sum() - 1e-12))


def _partial_correlation(first: np.ndarray, second: np.ndarray, given: np.ndarray) -> float:
    design, sides = np.column_stack([np.ones(len(given)), given]), np.column_stack([first, second])
    residuals = sides - design @ np.linalg.lstsq(design, sides)[0]
    if len(given) < 4 or residuals.std(axis=0).min() < 1e-9:
        return np.nan
    return float(np.corrcoef(residuals.T)[0, 1])


def _lift(scores: pd.DataFrame, adapted: str, control: str, method: Method) -> dict[str, Any]:
    sides = (scores[scores["model"] == name] for name in (adapted, control))
    both = pd.merge(*sides, on=["domain", "entity", "popularity"])
    paired = {adapted: both["score_x"], control: both["score_y"]}
    found = compare_spearmans(both["popularity"], paired, baseline=control, blocks=both["domain"], seed=method.seed)
    lift = found[adapted].gain
    return {**lift.columns("lift"), "n": lift.n}
