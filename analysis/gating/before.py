"""Gates that score a name before any answer exists. Each gives `risk` [evaluation rows], NaN where it has none."""

from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import Probe, choose_cell, ngram_scores, read_cells, sweep_probe
from familiar.harness.gate.calibration import Platt
from familiar.harness.store import Records


def calibrated_probe(
    train: pd.DataFrame, trained: Records, evaluated: Records, layers: int, method: Method
) -> dict[str, Any]:
    """The probability that a name is fabricated, and the `layer`, `weight` and `bias` that give its log odds.

    The layer and the Platt step come from the training rows' out-of-fold decision values.
    """
    fabricated = train["fabricated"].to_numpy()
    sweep = sweep_probe(trained.residual, range(layers + 1), train["entity"], fabricated, method, folded=False)
    if sweep is None:
        return {"risk": np.full(len(evaluated), np.nan), "layer": None}
    platt = Platt.fit(sweep.held_out, fabricated)
    probe = Probe(platt.slope * sweep.probe.weight, platt.slope * sweep.probe.bias + platt.intercept)
    risk = probe.probability(evaluated.residual(sweep.layer))
    return {"risk": risk, "layer": sweep.layer, "weight": probe.weight, "bias": probe.bias}


def dispersion(
    anchors: pd.DataFrame, anchored: Records, domains: pd.Series, evaluated: Records, method: Method
) -> dict[str, Any]:
    """Each domain's best cell as a z-score, chosen, signed and scaled on `anchors`.

    A domain with too few anchors takes the cell of all domains. In-sample selection scales by the evaluation rows.
    """
    risk = np.full(len(evaluated), np.nan)
    fabricated = anchors["fabricated"].to_numpy()
    if not _has_both_classes(fabricated):
        return {"risk": risk}
    anchor_values, values = read_cells(anchored, method)[1], read_cells(evaluated, method)[1]
    for domain in domains.unique():
        rows, own = (domains == domain).to_numpy(), (anchors["domain"] == domain).to_numpy()
        choosing = own if _has_both_classes(fabricated[own]) else slice(None)
        scores = choose_cell(anchor_values[choosing], fabricated[choosing], method)(values[rows])
        risk[rows] = (scores - scores.mean()) / (scores.std() + 1e-12) if method.selection == "in_sample" else scores
    return {"risk": risk}


def spelling(train: pd.DataFrame, names: pd.Series, method: Method) -> dict[str, Any]:
    """The character n-gram model. A name that is among the training rows is scored out of fold."""
    return {"risk": ngram_scores(train["entity"], train["fabricated"], method, scored=names)}


def _has_both_classes(labels: np.ndarray) -> bool:
    return bool(min(labels.sum(), (~labels).sum()) >= 2)
