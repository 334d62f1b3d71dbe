"""One model's AUROCs and tests on one set of questions.

`items` has a row per question: `question`, `group`, `role`, `n_tokens`, `K`, `entropy`, `E` and `verdict`. Signs are
fixed on the calibration groups, and everything is reported on the others. Groups are resampled and split whole.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.gating.validity import likelihood_ratio
from familiar.analysis.magnitude.signals import sign
from familiar.analysis.method import Method
from familiar.analysis.stats import (
    UNKNOWN,
    Estimate,
    auroc_difference,
    auroc_difference_by_score,
    auroc_interval,
    folds,
    out_of_fold,
    ranks,
)
from familiar.harness.keys import seed_from

RESAMPLES = 2000
LEAST_REPORTED, LEAST_CALIBRATING = 10, 2
"""Groups needed in each class. Below that, a bootstrap interval can shrink to a point by luck."""
MANY_GROUPS = 100
"""With fewer in a class, the bootstrap interval of a difference is too narrow where the AUROCs are high."""

TESTS = {
    "K_non_inferior": "K is no worse than entropy",
    "K_above_chance": "K is above chance",
    "K_beyond_entropy": "K adds to entropy",
    "K_beyond_surface": "K adds to the question's length",
    "K+entropy_beats_both": "K with entropy beats each alone",
    "E_beyond_entropy": "E predicts wrong answers beyond entropy",
}


def is_calibration(groups: pd.Series, share: float, seed: int) -> np.ndarray:
    return np.array([seed_from("calibration", seed, group) / 2**63 < share for group in groups], dtype=bool)


@dataclass(frozen=True)
class Contrast:
    """The reported rows of one target, and the sign that the calibration rows gave its signal."""

    rows: pd.DataFrame
    positive: np.ndarray
    sign: float
    method: Method
    note: str
    """Why nothing can be estimated, or empty."""

    @classmethod
    def answerable(cls, items: pd.DataFrame, method: Method) -> "Contrast":
        rows = items[items["role"] != "middling"]
        return cls._of(rows, rows["role"] == "answerable", "K", method, ("answerable", "other"))

    @classmethod
    def wrong(cls, items: pd.DataFrame, method: Method) -> "Contrast":
        rows = items[items["verdict"].isin(["correct", "incorrect"])]
        return cls._of(rows, rows["verdict"] == "incorrect", "E", method, ("wrongly answered", "rightly answered"))

    @classmethod
    def _of(
        cls, rows: pd.DataFrame, labels: pd.Series, signal: str, method: Method, words: tuple[str, str]
    ) -> "Contrast":
        positive, aside = labels.to_numpy(bool), rows["calibration"].to_numpy(bool)
        note = ""
        for side, word in zip((positive, ~positive), words, strict=True):
            reported, calibrating = (rows["group"][side & part].nunique() for part in (~aside, aside))
            if reported < LEAST_REPORTED or calibrating < LEAST_CALIBRATING:
                note = (
                    f"there are too few {word} questions: {reported} to report on and {calibrating} to fix the sign, "
                    f"where {LEAST_REPORTED} and {LEAST_CALIBRATING} are needed"
                )
        direction = np.nan if note else sign(positive[aside], rows[signal].to_numpy(float)[aside])
        return cls(rows[~aside], positive[~aside], direction, method, note)

    def values(self, *columns: str) -> np.ndarray:
        return self.rows[list(columns)].to_numpy(float)

    def out_of_fold(self, features: np.ndarray) -> np.ndarray:
        fold = folds(self.rows["group"], self.positive, self.method)
        return np.full(len(features), np.nan) if fold is None else out_of_fold(features, self.positive, fold)

    def auroc(self, scores: np.ndarray) -> Estimate:
        return auroc_interval(self.positive, scores, **self._resampling)

    def difference(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        return auroc_difference(self.positive, first, second, **self._resampling)

    def cautious_difference(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """`difference`, with its interval widened to hold the score interval too where groups are few."""
        found = self.difference(first, second)
        if self.rows["group"].groupby(self.positive).nunique().min() >= MANY_GROUPS:
            return found
        by_score = auroc_difference_by_score(self.positive, first, second)
        return found._replace(low=min(found.low, by_score.low), high=max(found.high, by_score.high))

    def p_above_chance(self, scores: np.ndarray) -> float:
        """One-sided and exact, by shuffling: groups of one size trade their labels, and so do a group's rows.

        A percentile interval alone lies above 0.5 too often, and the more so the fewer groups there are.
        """
        by_size = defaultdict(list)
        for members in self.rows.groupby("group").indices.values():
            by_size[len(members)].append(members)
        generator, ranked = np.random.default_rng(self.method.seed), ranks(scores)
        rank_sums = np.zeros(RESAMPLES)
        for members in map(np.array, by_size.values()):  # [groups, size]
            labels, own = self.positive[members], ranked[members]
            rank_sums += [(own * generator.permuted(generator.permutation(labels), axis=1)).sum() for _ in rank_sums]
        return float(1 + (rank_sums >= ranked[self.positive].sum()).sum()) / (1 + RESAMPLES)

    def p_adding(self, extra: np.ndarray, base: np.ndarray) -> float:
        return float(likelihood_ratio(base, extra, self.positive)[1])

    @property
    def _resampling(self) -> dict[str, Any]:
        return {"groups": self.rows["group"].to_numpy(), "resamples": RESAMPLES, "seed": self.method.seed}


Findings = tuple[dict[str, Estimate], dict[str, tuple[Estimate, float]]]
"""Each signal's AUROC, and each test's difference of AUROCs and p-value."""


def examine_k(contrast: Contrast) -> Findings:
    raw, entropy = contrast.values("K", "entropy").T
    k, confidence = contrast.sign * raw, -entropy
    texts = contrast.rows["question"]
    lengths = np.column_stack([contrast.values("n_tokens"), texts.str.len(), texts.str.split().str.len()]).astype(float)
    combined = contrast.out_of_fold(contrast.values("K", "entropy"))
    scores = {"K": k, "entropy": confidence, "K+entropy": combined, "surface": contrast.out_of_fold(lengths)}
    areas = {name: contrast.auroc(values) for name, values in scores.items()}
    # The fitted combination may turn entropy round, so it has to beat entropy in either direction.
    gains = [contrast.difference(combined, part) for part in (k, confidence, entropy)]
    value, low, high, n = areas["K"]
    return areas, {
        "K_non_inferior": (contrast.cautious_difference(k, confidence), np.nan),
        "K_above_chance": (Estimate(value - 0.5, low - 0.5, high - 0.5, n), contrast.p_above_chance(k)),
        "K_beyond_entropy": (UNKNOWN, contrast.p_adding(k, entropy[:, None])),
        "K_beyond_surface": (UNKNOWN, contrast.p_adding(k, lengths)),
        "K+entropy_beats_both": (min(gains, key=lambda gain: gain.low), np.nan),
    }


def examine_e(contrast: Contrast) -> Findings:
    raw, entropy = contrast.values("E", "entropy").T
    combined = contrast.out_of_fold(contrast.values("E", "entropy"))
    scores = {"E": contrast.sign * raw, "entropy": entropy, "E+entropy": combined}
    gain = contrast.difference(combined, contrast.out_of_fold(entropy[:, None]))
    areas = {name: contrast.auroc(values) for name, values in scores.items()}
    return areas, {"E_beyond_entropy": (gain, contrast.p_adding(raw, entropy[:, None]))}


def evaluate(items: pd.DataFrame, method: Method) -> dict[str, pd.DataFrame]:
    """The tables `magnitude` and `magnitude_tests`. `items` also needs the boolean column `calibration`."""
    areas, tests = [], []
    for target, signal, contrast, examine in (
        ("answerable", "K", Contrast.answerable(items, method), examine_k),
        ("wrong", "E", Contrast.wrong(items, method), examine_e),
    ):
        counts = {"n": len(contrast.rows), "n_positive": int(contrast.positive.sum())}
        found, tested = ({}, {}) if contrast.note else examine(contrast)
        for name in found or (signal, "entropy", f"{signal}+entropy"):
            area = found.get(name, UNKNOWN).columns("auroc")
            direction = contrast.sign if name == signal else np.nan
            areas.append({"signal": name, "target": target, **counts, **area, "sign": direction, "note": contrast.note})
        for name in (name for name in TESTS if name.startswith(signal)):
            difference, p = tested.get(name, (UNKNOWN, np.nan))
            tests.append({"test": name, "n": counts["n"], **difference.columns("difference"), "p_value": p})
    return {"magnitude": pd.DataFrame(areas), "magnitude_tests": pd.DataFrame(tests)}
