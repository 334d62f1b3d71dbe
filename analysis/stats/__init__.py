"""The statistics that the experiments share: plain functions on arrays. Labels come first, and True is positive."""

from familiar.analysis.stats.dispersion import Cell, CellScore, CellSweep, choose_cell, read_cells, sweep_cells
from familiar.analysis.stats.estimates import (
    Estimate,
    auroc,
    auroc_difference,
    auroc_interval,
    aurocs,
    bootstrap,
    compare_aurocs,
    compare_spearmans,
    mean_interval,
    ranks,
    separation,
    spearman,
    spearman_interval,
    wilson,
)
from familiar.analysis.stats.logistic import Probe, fit_probe
from familiar.analysis.stats.permutation import LEVEL, UNTESTED, Chance, cells_chance, probe_chance
from familiar.analysis.stats.probe import ProbeSweep, Read, sweep_probe
from familiar.analysis.stats.spelling import ngram_scores
from familiar.analysis.stats.splitting import folds, splits, subset

__all__ = [
    "LEVEL",
    "UNTESTED",
    "Cell",
    "CellScore",
    "CellSweep",
    "Chance",
    "Estimate",
    "Probe",
    "ProbeSweep",
    "Read",
    "auroc",
    "auroc_difference",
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
    "ngram_scores",
    "probe_chance",
    "ranks",
    "read_cells",
    "separation",
    "spearman",
    "spearman_interval",
    "splits",
    "subset",
    "sweep_cells",
    "sweep_probe",
    "wilson",
]
