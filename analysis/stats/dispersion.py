"""The dispersion score: one statistic of one block's MLP activations, chosen and oriented by a contrast."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.estimates import auroc, aurocs, separation
from familiar.analysis.stats.splitting import fit_weights, folds, splits
from familiar.harness.store import Records

METRICS = ("ipr", "entropy")


class Cell(NamedTuple):
    point: str
    metric: str
    layer: int


class CellScore(NamedTuple):
    """One column of the cells' values as a z-score, signed so that the positive class is higher."""

    column: int
    sign: float
    mean: float
    deviation: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.sign * (values[:, self.column] - self.mean) / self.deviation)


@dataclass(frozen=True)
class CellSweep:
    curve: np.ndarray
    """Raw AUROC of each column on all training rows, unsigned."""
    choice: CellScore
    """Made on all training rows."""
    held_out: np.ndarray
    """Each training row's score. Under held-out selection its fold had no say in the cell, sign or scale."""
    auroc: float
    """Of `held_out`; folded under in-sample selection."""
    fold_of: dict[Any, int]
    fold_choices: tuple[CellScore, ...]

    def score(self, values: np.ndarray, names: Iterable[Any], *, averaged: bool = False) -> np.ndarray:
        """Scores for any rows. Under held-out selection a training name gets the choice made without it."""
        weights = fit_weights(names, self.fold_of, len(self.fold_choices), averaged=averaged)
        scores = np.array([choice(values) for choice in (*self.fold_choices, self.choice)])
        return np.asarray((weights * scores).sum(axis=0, where=weights > 0))


def read_cells(records: Records, method: Method, points: Iterable[str] | None = None) -> tuple[list[Cell], np.ndarray]:
    """The candidate cells in the order they are scanned, and their values as float64 [rows, cells]."""
    points = points or (("entity", "prompt") if method.dispersion_points == "both" else ("prompt",))
    blocks = {(point, metric): records.array(f"{metric}.{point}") for point in points for metric in METRICS}
    cells = [Cell(*kind, layer + 1) for kind, values in blocks.items() for layer in range(values.shape[1])]
    return cells, np.hstack(list(blocks.values())).astype(float)


def choose_cell(values: np.ndarray, labels: ArrayLike, method: Method) -> CellScore:
    """The column of [rows, cells] that best separates the classes, in either direction, on the rows given."""
    positive = np.asarray(labels, dtype=bool)
    areas = aurocs(positive, values.T)
    # Rounded, so that an AUROC and its mirror image tie and the first of them wins.
    column = int(np.argmax(np.nan_to_num(separation(areas)).round(12)))
    chosen = values[:, column]
    if method.selection == "in_sample":
        inverted = chosen[positive].mean() < chosen[~positive].mean()
    else:
        inverted = areas[column] < 0.5
    return CellScore(column, -1.0 if inverted else 1.0, float(chosen.mean()), float(chosen.std()) or 1.0)


def sweep_cells(
    values: np.ndarray, names: Iterable[Any], labels: ArrayLike, method: Method, *, strata: ArrayLike | None = None
) -> CellSweep | None:
    """Choose among the columns of [rows, cells]. All rows given are training rows.

    None where a class has under 2 names.
    """
    names, positive = list(names), np.asarray(labels, dtype=bool)
    fold = folds(names, positive, method, strata=strata)
    if fold is None:
        return None
    curve, choice = aurocs(positive, values.T), choose_cell(values, positive, method)
    if method.selection == "in_sample":
        return CellSweep(curve, choice, choice(values), float(separation(curve[choice.column])), {}, ())
    held_out, choices = np.empty(len(names)), []
    for training, rows in splits(fold):
        choices.append(choose_cell(values[training], positive[training], method))
        held_out[rows] = choices[-1](values[rows])
    fold_of = dict(zip(names, fold.tolist(), strict=True))
    return CellSweep(curve, choice, held_out, auroc(positive, held_out), fold_of, tuple(choices))
