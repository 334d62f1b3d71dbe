"""The statistics that the experiments share: plain functions on arrays. Labels come first, and True is positive."""

from familiar.analysis.stats.dispersion import Cell, CellScore, CellSweep, choose_cell, read_cells, sweep_cells
from familiar.analysis.stats.estimates import (
    UNKNOWN,
    Z_95,
    Estimate,
    auroc,
    aurocs,
    ranks,
    separation,
    spearman,
    spearmans,
    wilson,
)
from familiar.analysis.stats.logistic import Probe, fit_probe
from familiar.analysis.stats.permutation import (
    LEVEL,
    UNTESTED,
    Chance,
    ProbeTest,
    cells_chance,
    ngram_chance,
    probe_chance,
)
from familiar.analysis.stats.probe import ProbeSweep, Read, out_of_fold, sweep_probe
from familiar.analysis.stats.resampling import (
    Correlation,
    auroc_difference,
    auroc_interval,
    bootstrap,
    compare_aurocs,
    compare_spearmans,
    mean_interval,
    ratio_interval,
    spearman_interval,
)
from familiar.analysis.stats.score_intervals import auroc_difference_by_score
from familiar.analysis.stats.spelling import ngram_scores
from familiar.analysis.stats.splitting import folds, splits, subset

__all__ = [
    "LEVEL",
    "UNKNOWN",
    "UNTESTED",
    "Z_95",
    "Cell",
    "CellScore",
    "CellSweep",
    "Chance",
    "Correlation",
    "Estimate",
    "Probe",
    "ProbeSweep",
    "ProbeTest",
    "Read",
    "auroc",
    "auroc_difference",
    "auroc_difference_by_score",
    "auroc_interval",
    "aurocs",
    "bootstrap",
    "cells_chance",
    "choose_cell",
    "compare_aurocs",
    "compare_spearmans",
    "fit_probe",
    "folds",
    "mean_interval",
    "ngram_chance",
    "ngram_scores",
    "out_of_fold",
    "probe_chance",
    "ranks",
    "ratio_interval",
    "read_cells",
    "separation",
    "spearman",
    "spearman_interval",
    "spearmans",
    "splits",
    "subset",
    "sweep_cells",
    "sweep_probe",
    "wilson",
]
