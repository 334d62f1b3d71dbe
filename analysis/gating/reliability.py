"""Whether the probe's probabilities mean what they say."""

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import bootstrap, folds, splits, wilson
from familiar.harness.gate.calibration import Platt, log_odds

BINS = 10


def expected_calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(np.abs(np.bincount(_bins(probabilities), probabilities - labels)).sum() / len(labels))


def recalibrated(names: np.ndarray, labels: np.ndarray, probabilities: np.ndarray, method: Method) -> np.ndarray | None:
    """Platt scaling onto `labels`, out of fold. None where a class is too small to split."""
    if (fold := folds(names, labels, method)) is None:
        return None
    odds, result = log_odds(probabilities), np.empty(len(labels))
    for training, rows in splits(fold):
        result[rows] = Platt.fit(odds[training], labels[training])(odds[rows])
    return result


def calibration_tables(
    names: pd.Series, target: pd.Series, probabilities: np.ndarray, method: Method
) -> dict[str, pd.DataFrame]:
    """`gating_calibration` and `gating_reliability`, of the probabilities raw, recalibrated and constant."""
    usable = target.notna().to_numpy() & np.isfinite(probabilities)
    groups, labels, raw = names.to_numpy()[usable], target[usable].to_numpy(bool), probabilities[usable]
    forms = {"raw": raw, "recalibrated": recalibrated(groups, labels, raw, method)} if len(labels) else {}
    errors, bins = [], []
    for form, values in forms.items():
        if values is None:
            continue
        errors.append([form, *bootstrap(expected_calibration_error, labels, values, groups=groups, seed=method.seed)])
        for number in np.unique(_bins(values)):
            rows = _bins(values) == number
            bins.append([form, int(number), values[rows].mean(), *wilson(labels[rows].sum(), int(rows.sum()))])
    if forms:
        constant = expected_calibration_error(labels, np.full(len(labels), labels.mean()))
        errors.append(["constant", round(constant, 12), np.nan, np.nan, len(labels)])
    return {
        "gating_calibration": pd.DataFrame(errors, columns=["form", "ece", "ece_low", "ece_high", "n"]),
        "gating_reliability": pd.DataFrame(
            bins, columns=["form", "bin", "predicted", "observed", "observed_low", "observed_high", "n"]
        ),
    }


def _bins(probabilities: np.ndarray) -> np.ndarray:
    """Equal widths, closed on the left. The last includes 1."""
    return np.minimum((probabilities * BINS).astype(int), BINS - 1)
