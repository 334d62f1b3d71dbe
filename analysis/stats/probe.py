"""The linear probe, swept over layers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.estimates import auroc, aurocs, separation
from familiar.analysis.stats.logistic import FoldFitter, Probe
from familiar.analysis.stats.splitting import fit_weights, folds, search_rows, splits

Read = Callable[[int], np.ndarray]
"""Gives one layer's activations, [rows, width], as `Records.residual` does."""


@dataclass(frozen=True)
class ProbeSweep:
    layers: tuple[int, ...]
    curve: np.ndarray
    """Raw out-of-fold AUROC at each of `layers`. Its maximum is optimistic: report `auroc`."""
    layer: int
    """The choice on all training rows."""
    probe: Probe
    """Refitted on all training rows at `layer`."""
    held_out: np.ndarray
    """Each training row's out-of-fold decision value. Under held-out selection its fold had no say in the layer."""
    auroc: float
    """Of `held_out`; folded under in-sample selection."""
    fold_of: dict[Any, int]
    fold_probes: tuple[tuple[int, Probe], ...]
    """For each fold, the layer and the probe that score it."""

    def score(self, read: Read, names: Iterable[Any], *, averaged: bool = False) -> np.ndarray:
        """Decision values for any rows, each from the probes that `fit_weights` gives it."""
        scorers = [*self.fold_probes, (self.layer, self.probe)]
        weights = fit_weights(names, self.fold_of, len(self.fold_probes), averaged=averaged)
        scores = np.zeros(weights.shape[1])
        for layer in sorted({scorers[number][0] for number in np.flatnonzero(weights.any(axis=1))}):
            activations = read(layer)
            for (wanted, probe), weight in zip(scorers, weights, strict=True):
                if wanted == layer:
                    scores[weight > 0] += weight[weight > 0] * probe(activations[weight > 0])
        return scores


def sweep_probe(
    read: Read,
    layers: Iterable[int],
    names: Iterable[Any],
    labels: ArrayLike,
    method: Method,
    *,
    strata: ArrayLike | None = None,
    folded: bool = True,
) -> ProbeSweep | None:
    """Train a probe at each layer and choose one. All rows given are training rows; one layer is in memory at a time.

    A class of over 500 names is searched on 500 of them; the probes at the chosen layers still learn from all.
    None where a class has too few names: under 3 for held-out selection among layers, else under 2. `folded=False`
    keeps AUROC raw under in-sample selection too.
    """
    layers, names, positive = tuple(layers), list(names), np.asarray(labels, dtype=bool)
    fold = folds(names, positive, method, strata=strata)
    nested = method.selection == "held_out" and len(layers) > 1
    if nested and fold is not None and not _allows_nesting(fold, positive):
        fold = folds(names, positive, method)
    if fold is None or (nested and not _allows_nesting(fold, positive)):
        return None
    folded = folded and method.selection == "in_sample"
    rows = search_rows(names, positive, method)
    decisions = np.array([_search(read(layer)[rows], positive[rows], fold[rows], nested) for layer in layers])
    best = layers[_choose(decisions[:, 0], positive[rows], method, folded)]
    chosen = [
        layers[_choose(decisions[:, 1 + number, inner], positive[rows][inner], method, folded)] if nested else best
        for number, (inner, _) in enumerate(splits(fold[rows]))
    ]
    held_out, probes = _refit(read, [*chosen, best], positive, fold)
    area = auroc(positive, held_out)
    return ProbeSweep(
        layers=layers,
        curve=aurocs(positive[rows], decisions[:, 0]),
        layer=best,
        probe=probes[-1],
        held_out=held_out,
        auroc=float(separation(area)) if folded else area,
        fold_of=dict(zip(names, fold.tolist(), strict=True)),
        fold_probes=tuple(zip(chosen, probes[:-1], strict=True)),
    )


def out_of_fold(activations: np.ndarray, labels: ArrayLike, fold: np.ndarray) -> np.ndarray:
    """Each row's decision value from the probe that was fitted on the other folds of [rows, width]."""
    return _search(activations, np.asarray(labels, dtype=bool), fold, nested=False)[0]


def _allows_nesting(fold: np.ndarray, positive: np.ndarray) -> bool:
    return all(len(np.unique(fold[side])) > 2 for side in (positive, ~positive))


def _search(activations: np.ndarray, positive: np.ndarray, fold: np.ndarray, nested: bool) -> np.ndarray:
    """Row 0 holds out-of-fold decision values. If `nested`, row 1 + k holds them with fold k set aside altogether."""
    fitter, count = FoldFitter(activations, positive, fold), int(fold.max()) + 1
    decisions = np.zeros((1 + count if nested else 1, len(fold)))
    for number in range(count):
        decisions[0, fold == number] = fitter.held_out((number,))
    # The inner folds are the other outer folds, so one fit without folds j and k serves the inner loops of both.
    for first, second in combinations(range(count), 2) if nested else ():
        rows = np.flatnonzero((fold == first) | (fold == second))
        set_aside = np.where(fold[rows] == first, second, first)
        decisions[1 + set_aside, rows] = fitter.held_out((first, second))
    return decisions


def _choose(decisions: np.ndarray, positive: np.ndarray, method: Method, folded: bool) -> int:
    areas = aurocs(positive, decisions)
    if method.selection == "in_sample":
        return int(np.argmax(separation(areas) if folded else areas))
    # An easy contrast is perfect at many layers. The log loss still tells them apart.
    loss = np.logaddexp(0, np.where(positive, -decisions, decisions)).sum(axis=1)
    return int(np.lexsort((loss, -areas))[0])


def _refit(read: Read, layers: Sequence[int], positive: np.ndarray, fold: np.ndarray) -> tuple[np.ndarray, list[Probe]]:
    """The probe without fold k at `layers[k]` and last the probe on all rows, after the held-out decision values."""
    held_out, probes = np.empty(len(fold)), {}
    for layer in set(layers):
        activations = read(layer)
        fitter = FoldFitter(activations, positive, fold)
        for number in np.flatnonzero(np.array(layers) == layer).tolist():
            probes[number] = fitter.probe((number,) if number < len(layers) - 1 else ())
            held_out[fold == number] = probes[number](activations[fold == number])
        del activations, fitter
    return held_out, [probes[number] for number in range(len(layers))]
