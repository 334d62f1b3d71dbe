"""Directions as differences of means, and what can be said about them without steering."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, auroc_interval, folds, probe_chance
from familiar.harness.keys import seed_from
from familiar.harness.store import Records

_ROUNDING = 1e-5
"""Class means that differ by less than this share of the residual's norm are equal."""
_CHECK_COLUMNS = ("auroc", "auroc_low", "auroc_high", "in_sample_auroc", "fold_cosine", "p_value", "gap")


def fit_direction(
    records: Records,
    layer: int,
    names: Sequence[str],
    side: np.ndarray,
    method: Method,
    *,
    strata: Sequence[str] | None = None,
) -> dict[str, Any]:
    """The unit vector from the mean of the rows whose `side` is -1 to that of the rows whose `side` is 1.

    Rows with a side of 0 have no part in it. `vectors` [folds + 1, width] holds the direction without each fold, and
    last the one from all rows. `fold` [rows] indexes a vector that was fitted without the row's name. Where there is
    no direction, there is only a `reason`; otherwise that is empty.
    """
    used = np.flatnonzero(side)
    used_names, positive = [names[row] for row in used.tolist()], side[used] > 0
    fold = folds(used_names, positive, method, strata=None if strata is None else np.asarray(strata)[used])
    if fold is None:
        return {"reason": "each side of the contrast needs at least 2 names"}
    states = records[used].residual(layer).astype(float)
    training = [fold != held_out for held_out in (*range(fold.max() + 1), -1)]
    gaps = np.array([states[rows & positive].mean(0) - states[rows & ~positive].mean(0) for rows in training])
    norms = np.linalg.norm(gaps, axis=1, keepdims=True)
    if norms.min() <= _ROUNDING * np.linalg.norm(states, axis=1).mean():
        return {"reason": "the prompt point's state there is the same on both sides of the contrast"}
    fold_of = dict(zip(used_names, fold.tolist(), strict=True))
    return {
        "reason": "",
        "vectors": (gaps / norms).astype(np.float32),
        "fold": np.array([fold_of.get(name, -1) for name in names]),
    }


def random_direction(width: int, *identity: Any) -> np.ndarray:
    """A unit Gaussian vector that depends on `identity` alone."""
    # NumPy promises that RandomState's stream never changes, and the stored answers are keyed by this vector.
    values = np.random.RandomState(seed_from("direction", *identity) % 2**32).standard_normal(width)
    return (values / np.linalg.norm(values)).astype(np.float32)


def describe_directions(
    records: Records, entities: pd.DataFrame, fits: Sequence[Mapping[str, Any]], method: Method
) -> dict[str, pd.DataFrame]:
    """The held-out check of each direction, and the cosine of each pair.

    Each of `fits` is a result of `fit_direction` with its `direction`, `layer` and `side`.
    """
    rows = [
        {
            "direction": fit["direction"],
            "layer": fit["layer"],
            "n_positive": int((fit["side"] > 0).sum()),
            "n_negative": int((fit["side"] < 0).sum()),
            **_held_out_check(records, entities["entity"].to_numpy(), fit, method),
            "reason": fit["reason"],
        }
        for fit in fits
    ]
    found = [(fit["direction"], fit["layer"], fit["vectors"][-1]) for fit in fits if not fit["reason"]]
    pairs = [(*a, *b, float(u @ v), len(u) ** -0.5) for (*a, u), (*b, v) in combinations(found, 2)]
    tables = {"steering_directions": pd.DataFrame(rows)}
    if pairs:
        columns = ["direction_a", "layer_a", "direction_b", "layer_b", "cosine", "random_sd"]
        tables["steering_cosines"] = pd.DataFrame(pairs, columns=columns)
    return tables


def _held_out_check(records: Records, names: np.ndarray, fit: Mapping[str, Any], method: Method) -> dict[str, float]:
    if fit["reason"]:
        return dict.fromkeys(_CHECK_COLUMNS, np.nan)
    used = np.flatnonzero(fit["side"])
    states, positive = records[used].residual(fit["layer"]).astype(float), fit["side"][used] > 0
    vectors = fit["vectors"].astype(float)
    # Each fold's vector would turn the residuals' large common mean into an offset. Centring reads no label.
    projections = (states - states.mean(0)) @ vectors.T
    held_out, in_sample = projections[np.arange(len(used)), fit["fold"][used]], projections[:, -1]
    gap = in_sample[positive].mean() - in_sample[~positive].mean()
    check = dict.fromkeys(_CHECK_COLUMNS, np.nan)
    check |= auroc_interval(positive, held_out, groups=names[used], seed=method.seed).columns("auroc")
    check |= {"in_sample_auroc": auroc(positive, in_sample), "gap": gap / np.linalg.norm(states, axis=1).mean()}
    if len(vectors) > 1:  # fitted here, so the interval alone would call noise a signal too often
        check["fold_cosine"] = float(np.mean(vectors[:-1] @ vectors[-1]))
        check["p_value"] = probe_chance(lambda _: states, [fit["layer"]], names[used], positive, method).p_value
    return check
