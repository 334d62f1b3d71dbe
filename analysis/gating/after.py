"""Gates that read a pass over an answer. Each gives `risk` [evaluation rows], NaN where it has none."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, folds
from familiar.harness.store import Records

MIND_PENALTIES = (0.1, 1.0, 10.0)
MIND_INNER_FOLDS = 3


def d2hscore(traces: Records, names: pd.Series, method: Method) -> dict[str, Any]:
    """Minus the mean of breadth and drift (Ding et al. 2025), each scaled to the range of all other names.

    In-sample selection takes the range of all rows.
    """
    values = traces.frame("breadth", "drift").to_numpy(float)

    def scaled(by: np.ndarray) -> np.ndarray:
        spread = np.ptp(by, axis=0)
        return np.asarray(-((values - by.min(axis=0)) / np.where(spread, spread, np.inf)).mean(axis=1))

    risk = scaled(values)
    if method.selection == "held_out" and names.nunique() > 1:
        for name in names.iloc[[*values.argmin(axis=0), *values.argmax(axis=0)]]:  # no other name moves the range
            own = (names == name).to_numpy()
            risk[own] = scaled(values[~own])[own]
    return {"risk": risk}


def eigentrack(traces: Records, names: pd.Series, target: pd.Series, method: Method) -> dict[str, Any]:
    """A GRU over the spectral features of the answer's steps (Ettori et al. 2025), out of fold."""
    from familiar.analysis.gating.networks import gru_probabilities

    def fit(labelled: np.ndarray, labels: np.ndarray, training: np.ndarray) -> np.ndarray:
        return gru_probabilities(traces[labelled].column("spectra"), labels, training, method.seed)

    return _out_of_fold(fit, names, target, method)


def mind(traces: Records, names: pd.Series, target: pd.Series, method: Method) -> dict[str, Any]:
    """An MLP on the answer's last state (Su et al. 2024), out of fold, its penalty chosen inside each training set."""

    def fit(labelled: np.ndarray, labels: np.ndarray, training: np.ndarray) -> np.ndarray:
        states, own_names = traces[labelled].array("last_state"), names.to_numpy()[labelled]
        return np.array([_tuned_mlp(states, own_names, labels, mask, method) for mask in training])

    return _out_of_fold(fit, names, target, method)


def _out_of_fold(
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray], names: pd.Series, target: pd.Series, method: Method
) -> dict[str, Any]:
    """`fit` gets the mask of labelled rows, their labels and each fold's training mask, and scores them all by each."""
    labelled = target.notna().to_numpy()
    labels = target[labelled].to_numpy(bool)
    risk = np.full(len(target), np.nan)
    if (fold := folds(names.to_numpy()[labelled], labels, method)) is not None:
        risk[labelled] = fit(labelled, labels, fold != np.unique(fold)[:, None])[fold, np.arange(len(fold))]
    return {"risk": risk}


def _tuned_mlp(
    states: np.ndarray, names: np.ndarray, labels: np.ndarray, training: np.ndarray, method: Method
) -> np.ndarray:
    from familiar.analysis.gating.networks import mlp_probabilities

    inner = np.full(len(labels), -1)
    fold = folds(names[training], labels[training], method, count=MIND_INNER_FOLDS)
    if fold is None:
        return mlp_probabilities(states, labels, training[None], np.array(MIND_PENALTIES[1:2]), method.seed)[0]
    inner[training] = fold
    checks = inner == np.unique(fold)[:, None]
    # Every penalty is tried without each inner fold and then on all training rows, all in one batch of networks.
    masks = np.vstack([training & ~checks, training])
    penalties = np.repeat(MIND_PENALTIES, len(masks))
    fitted = mlp_probabilities(states, labels, np.tile(masks, (len(MIND_PENALTIES), 1)), penalties, method.seed)
    fitted = fitted.reshape(len(MIND_PENALTIES), len(masks), -1)
    areas = [[auroc(labels[rows], own[number, rows]) for number, rows in enumerate(checks)] for own in fitted]
    return np.asarray(fitted[np.nansum(areas, axis=1).argmax(), -1])
