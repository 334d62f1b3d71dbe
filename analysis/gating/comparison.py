"""All gates against one target, on the same rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.gating.selective import aurc, error_at, error_curve
from familiar.analysis.stats import UNKNOWN, auroc, auroc_difference, auroc_interval

FEWEST_ROWS = 4
SMALLEST_SHARE = 1 / 3
"""A gate that scores less of the labelled rows is left out, so that it does not take the others' rows with it."""
CURVE_POINTS = 100
ESTIMATES = ("auroc", "aurc", "error_at_50", "error_at_80")

_PAIR_COLUMNS = ["comparison", "gate", "other", "n", "difference", "difference_low", "difference_high", "significant"]


def compare_gates(
    names: pd.Series, target: pd.Series, risks: Mapping[str, np.ndarray], seed: int
) -> dict[str, pd.DataFrame]:
    """The tables `gating`, `gating_pairs` and `gating_curves`, on the labelled rows that every gate has scored.

    A row that one gate fails on is dropped for all, or failing on hard rows would pay. `missing` counts each gate's
    failures, and `auroc_all_rows` is what a gate without any scores on all labelled rows.
    """
    labelled = target.notna().to_numpy()
    all_labels, risks = target[labelled].to_numpy(bool), {gate: risk[labelled] for gate, risk in risks.items()}
    scored = {gate: np.isfinite(risk) for gate, risk in risks.items()}
    compared = [gate for gate, rows in scored.items() if rows.sum() >= SMALLEST_SHARE * len(rows)]
    common = np.all([np.ones(len(all_labels), dtype=bool), *(scored[gate] for gate in compared)], axis=0)
    labels = all_labels[common]
    resampling: dict[str, Any] = {"groups": names.to_numpy()[labelled][common], "seed": seed}
    obstacle = _obstacle(labels)
    kept = {} if obstacle else {gate: risks[gate][common] for gate in compared}

    table, curves = [], [pd.DataFrame({"gate": [], "answered": [], "coverage": [], "error": []})]
    for gate, risk in risks.items():
        estimates = [UNKNOWN] * len(ESTIMATES)
        if gate in kept:
            curve = error_curve(labels, kept[gate])
            estimates = [auroc_interval(labels, kept[gate], **resampling), aurc(labels, kept[gate], **resampling)]
            estimates += [error_at(curve, 0.5), error_at(curve, 0.8)]
            curves.append(_thinned(gate, curve))
        row = {"gate": gate, "n": len(labels), "positives": int(labels.sum()), "missing": int((~scored[gate]).sum())}
        for name, estimate in zip(ESTIMATES, estimates, strict=True):
            row |= estimate.columns(name)
        left_out = "" if gate in kept else f"it scores only {scored[gate].sum()} of {len(risk)} labelled rows"
        table.append(
            row
            | {"base_error": labels.mean() if len(labels) else np.nan, "labelled": len(all_labels)}
            | {"auroc_all_rows": auroc(all_labels, risk) if gate in kept else np.nan, "note": obstacle or left_out}
        )
    return {
        "gating": pd.DataFrame(table),
        "gating_pairs": _pairs(labels, kept, resampling),
        "gating_curves": pd.concat(curves[1:] or curves, ignore_index=True),
    }


def _obstacle(labels: np.ndarray) -> str:
    if len(labels) < FEWEST_ROWS:
        return f"only {len(labels)} rows have a label and every gate's score" if len(labels) else "no row has a label"
    if labels.all() or not labels.any():
        return f"all {len(labels)} rows are {'positive' if labels.all() else 'negative'}"
    return ""


def _thinned(gate: str, curve: np.ndarray) -> pd.DataFrame:
    answered = np.unique(-(-len(curve) * np.arange(1, CURVE_POINTS + 1) // CURVE_POINTS))
    return pd.DataFrame(
        {"gate": gate, "answered": answered, "coverage": answered / len(curve), "error": curve[answered - 1]}
    )


def _pairs(labels: np.ndarray, risks: Mapping[str, np.ndarray], resampling: Mapping[str, Any]) -> pd.DataFrame:
    """Differences in AUROC on shared resamples: the probe against each other gate, and the best against the next."""
    pairs = [("probe", "probe", other) for other in risks if other != "probe" and "probe" in risks]
    if len(ranked := sorted(risks, key=lambda gate: -auroc(labels, risks[gate]))) > 1:
        pairs.append(("best", ranked[0], ranked[1]))
    table = []
    for comparison, gate, other in pairs:
        found = auroc_difference(labels, risks[gate], risks[other], **resampling)
        table.append([comparison, gate, other, found.n, *found[:3], found.low > 0 or found.high < 0])
    return pd.DataFrame(table, columns=_PAIR_COLUMNS)
