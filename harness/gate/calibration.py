"""From scores and outcomes on held-out rows to a calibrated risk, and to a threshold with a guarantee."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

CLIP = 1e-6


@dataclass(frozen=True)
class Platt:
    """A logistic curve from a score to a probability."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "Platt":
        """Logistic regression with C = 1. With one class, the curve is flat at the rate given by Laplace's rule."""
        from sklearn.linear_model import LogisticRegression

        if labels.all() or not labels.any():
            return cls.flat(labels)
        model = LogisticRegression().fit(scores[:, None], labels)
        return cls(float(model.coef_[0, 0]), float(model.intercept_[0]))

    @classmethod
    def flat(cls, labels: np.ndarray) -> "Platt":
        return cls(0.0, float(special.logit((labels.sum() + 1) / (len(labels) + 2))))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * scores + self.intercept)


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(probabilities, CLIP, 1 - CLIP))


class Threshold(NamedTuple):
    """The rule "answer where the score is below `below`", and how it fared on the calibration rows."""

    below: float
    answered: int
    errors: int
    guaranteed_error: float
    """An upper bound on the population's error rate among the rows that the rule answers."""


def thresholds(scores: np.ndarray, errors: np.ndarray, confidence: float) -> list[Threshold]:
    """Candidate thresholds, strictest first, whose bounds all hold at once with probability `confidence`.

    Each candidate is the score at a rank that depends on the number of rows alone. Given that score, the rows strictly
    below it are independent draws from the population that the rule answers, so the Clopper-Pearson bound is exact,
    with ties too. The ranks share the chance of failure equally. Nothing assumes that error rises with the score, and
    because the bounds are simultaneous, the accepted error may be chosen after seeing them.
    """
    order = np.argsort(scores)
    ranked = np.append(scores[order], np.inf)
    running_errors = np.append(0, np.cumsum(errors[order]))
    ranks = _ranks(len(scores))
    candidates = []
    for below in np.unique(ranked[ranks]):
        if answered := int(np.searchsorted(ranked, below)):
            wrong = int(running_errors[answered])
            level = 1 - (1 - confidence) / len(ranks)
            bound = 1.0 if wrong == answered else float(special.betaincinv(wrong + 1, answered - wrong, level))
            candidates.append(Threshold(float(below), answered, wrong, bound))
    return candidates


def widest_within(candidates: list[Threshold], max_error: float) -> Threshold | None:
    """The candidate that answers most while its bound is at most `max_error`."""
    return next((each for each in reversed(candidates) if each.guaranteed_error <= max_error), None)


def strongest(candidates: list[Threshold]) -> Threshold:
    """The candidate with the lowest bound."""
    return min(reversed(candidates), key=lambda each: each.guaranteed_error)


def rounded_up(bound: float) -> float:
    """To three decimals, so that a printed bound is still a bound."""
    return math.ceil(1000 * bound) / 1000


def _ranks(rows: int) -> np.ndarray:
    """Evenly spaced in the square root of the rank, as a proportion's resolution is. The last answers every row."""
    count = math.ceil(math.sqrt(rows) / 2)
    return np.unique(np.ceil(rows * np.linspace(0.2, 1, count + 1)[1:] ** 2).astype(int))
