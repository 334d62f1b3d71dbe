"""The result tables of one model, gathered into the pieces that are computed side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from familiar.analysis.gating.comparison import compare_gates
from familiar.analysis.gating.decisions import threshold_tables
from familiar.analysis.gating.reliability import calibration_tables
from familiar.analysis.gating.validity import incremental_validity
from familiar.analysis.method import Method


def target_tables(
    rows: pd.DataFrame, target: str, labels: pd.Series, gates: Sequence[tuple[str, np.ndarray]], method: Method
) -> dict[str, pd.DataFrame]:
    """Every gate's scores and quality for one target, and the probe's calibration."""
    risks, labelled = dict(gates), labels.notna().to_numpy()
    described = rows.loc[labelled, ["domain", "entity", "kind", "decile"]].assign(label=labels[labelled].to_numpy(bool))
    scores = [described.assign(gate=gate, score=risk[labelled]) for gate, risk in risks.items()]
    tables = compare_gates(rows["entity"], labels, risks, method.seed)
    tables |= calibration_tables(rows["entity"], labels, risks["probe"], method)
    return _about(target, tables | {"gating_scores": pd.concat(scores, ignore_index=True)})


def probe_tables(
    rows: pd.DataFrame,
    risk: np.ndarray,
    incorrect: pd.Series,
    target: str,
    labels: pd.Series,
    max_error: float,
    confidence: float,
    method: Method,
) -> dict[str, pd.DataFrame]:
    """What the probe adds to popularity in predicting `incorrect`, and its threshold for `target` and its `labels`."""
    decisions = _about(target, threshold_tables(rows, labels, risk, max_error, confidence))
    return decisions | {"gating_validity": incremental_validity(rows, incorrect, risk, method)}


def _about(target: str, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return {name: table.assign(target=target)[["target", *table]] for name, table in tables.items()}
