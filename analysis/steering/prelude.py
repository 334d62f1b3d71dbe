"""Before any steering: can a refusal be read from the activations?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import (
    auroc_interval,
    folds,
    out_of_fold,
    read_cells,
    spearman_interval,
    sweep_cells,
    sweep_probe,
)
from familiar.analysis.steering.rates import CONDITIONS
from familiar.harness.store import Records


def prelude(records: Records, entities: pd.DataFrame, layers: int, method: Method) -> dict[str, pd.DataFrame]:
    """`entities` has `entity`, `condition` and `refused_share`, the share of its unsteered samples that are refusals,
    or NaN. An entity is refused if all of them are. A table that cannot be estimated is left out."""
    if not (entities["refused_share"] > 0).any():
        return {}
    found = {
        "steering_prelude": list(_familiarity_ranks_refusal(records, entities, layers, method)),
        "steering_refusal_layers": list(_refusal_by_layer(records, entities, layers, method)),
    }
    return {name: pd.DataFrame(rows) for name, rows in found.items() if rows}


def _familiarity_ranks_refusal(
    records: Records, entities: pd.DataFrame, layers: int, method: Method
) -> Iterator[dict[str, Any]]:
    """Both scores are fitted on known against fabricated names, so neither sees a refusal label."""
    names, condition, share = (entities[column].to_numpy() for column in ("entity", "condition", "refused_share"))
    anchors = condition != "obscure"
    known = condition[anchors] == "known"
    cells, values = read_cells(records, method)
    scores = {}
    if probe := sweep_probe(records[anchors].residual, range(layers + 1), names[anchors], known, method):
        scores["probe"] = probe.layer, probe.score(records.residual, names)
    if dispersion := sweep_cells(values[anchors], names[anchors], known, method):
        scores["dispersion"] = cells[dispersion.choice.column].layer, dispersion.score(values, names)
    for readout, (layer, familiarity) in scores.items():
        for name in CONDITIONS:
            rows = (condition == name) & ~np.isnan(share)
            if rows.any():
                refused, options = share[rows] == 1, {"groups": names[rows], "seed": method.seed}
                yield (
                    {"readout": readout, "layer": layer, "condition": name}
                    | {"n": int(rows.sum()), "n_refused": int(refused.sum())}
                    | auroc_interval(refused, -familiarity[rows], **options).columns("auroc")
                    | spearman_interval(familiarity[rows], share[rows], **options).columns("rho")
                )


def _refusal_by_layer(
    records: Records, entities: pd.DataFrame, layers: int, method: Method
) -> Iterator[dict[str, Any]]:
    """Among obscure and fabricated entities, each layer's out-of-fold AUROC for `refused`."""
    rows = ((entities["condition"] != "known") & entities["refused_share"].notna()).to_numpy()
    names, refused = entities["entity"].to_numpy()[rows], entities["refused_share"].to_numpy()[rows] == 1
    fold = folds(names, refused, method)
    if fold is None:
        return
    records, counts = records[rows], {"n": len(names), "n_refused": int(refused.sum())}
    cells, values = read_cells(records, method)
    for layer in range(1, layers + 1):
        scores = {"probe": out_of_fold(records.residual(layer), refused, fold)}
        if dispersion := sweep_cells(values[:, [cell.layer == layer for cell in cells]], names, refused, method):
            scores["dispersion"] = dispersion.held_out
        for readout, held_out in scores.items():
            area = auroc_interval(refused, held_out, groups=names, seed=method.seed)
            yield {"readout": readout, "layer": layer, **counts, **area.columns("auroc")}
