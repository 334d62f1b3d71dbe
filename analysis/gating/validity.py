"""Incremental validity: whether the probe predicts errors beyond what popularity and domain do."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from familiar.analysis.gating.selective import aurc
from familiar.analysis.method import Method
from familiar.analysis.stats import UNKNOWN, auroc_difference, auroc_interval, folds, splits

SMALLEST_CLASS = 5
ESTIMATES = ("base_auroc", "full_auroc", "gain", "probe_aurc", "popularity_aurc")


def likelihood_ratio(base: np.ndarray, extra: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The χ² statistic and p-value of adding `extra` [rows] to an unpenalised logistic model on `base` [rows, p]."""

    def deviance(features: np.ndarray) -> float:
        features = scale(features.astype(float))
        fitted = LogisticRegression(C=1e6, max_iter=5000, tol=1e-8).fit(features, labels).predict_proba(features)[:, 1]
        return 2 * float(log_loss(labels, np.clip(fitted, 1e-9, 1 - 1e-9), normalize=False))

    statistic = max(0.0, deviance(base) - deviance(np.column_stack([base, extra])))
    return statistic, float(chdtrc(1, statistic))


def incremental_validity(rows: pd.DataFrame, incorrect: pd.Series, risk: np.ndarray, method: Method) -> pd.DataFrame:
    """One row: the test, both models' out-of-fold AUROC, and the AURC of the probe and of popularity as gates."""
    usable = incorrect.notna().to_numpy() & rows["popularity"].notna().to_numpy() & np.isfinite(risk)
    rows, errors, risk = rows[usable], incorrect[usable].to_numpy(bool), risk[usable]
    names = rows["entity"].to_numpy()
    found: dict[str, Any] = {"n": len(rows), "errors": int(errors.sum()), "statistic": np.nan, "p_value": np.nan}
    fold = folds(names, errors, method)
    if fold is None or min(errors.sum(), (~errors).sum()) < SMALLEST_CLASS:
        for name in ESTIMATES:
            found |= UNKNOWN.columns(name)
        note = (
            f"it takes a probe, and {SMALLEST_CLASS} correct and {SMALLEST_CLASS} incorrect real entities "
            "with a popularity"
        )
        return pd.DataFrame([found | {"note": note}])
    popularity = np.log10(rows["popularity"].to_numpy() + 1)
    base = np.column_stack([popularity, pd.get_dummies(rows["domain"], drop_first=True, dtype=float)])
    found["statistic"], found["p_value"] = likelihood_ratio(base, 1 - risk, errors)
    without, with_probe = (
        cross_val_predict(LogisticRegression(max_iter=5000), x, errors, cv=splits(fold), method="decision_function")
        for x in (base, np.column_stack([base, 1 - risk]))
    )
    resampling: dict[str, Any] = {"groups": names, "seed": method.seed}
    estimates = (
        auroc_interval(errors, without, **resampling),
        auroc_interval(errors, with_probe, **resampling),
        auroc_difference(errors, with_probe, without, **resampling),
        aurc(errors, risk, **resampling),
        aurc(errors, -popularity, **resampling),
    )
    for name, estimate in zip(ESTIMATES, estimates, strict=True):
        found |= estimate.columns(name)
    return pd.DataFrame([found | {"note": ""}])
