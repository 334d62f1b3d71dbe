"""The probe's classifier: standardise on the training rows, then L2 logistic regression with C = 1.

Probes have far fewer rows than columns. The solution then lies in the span of the rows, and Newton's method on their
Gram matrix reaches it in a few small Cholesky solves.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.special import expit

GRAM_ROWS = range(256, 2049)
"""The Gram form serves as many rows as there are columns, within these bounds. Its cost is cubic in the rows."""
NEWTON_STEPS = 100
TOLERANCE = 1e-3
"""A Newton step that moves no decision value by more than this is the last; its own error is about the square."""


class Probe(NamedTuple):
    """A linear classifier on raw activations. The standardisation is folded into its weights."""

    weight: np.ndarray
    """float64 [width]."""
    bias: float

    def __call__(self, activations: np.ndarray) -> np.ndarray:
        """Decision values (log odds of the positive class) for [rows, width]."""
        return np.asarray(np.einsum("ij,j->i", activations, self.weight) + self.bias)

    def probability(self, activations: np.ndarray) -> np.ndarray:
        return np.asarray(expit(self(activations)))


def fit_probe(activations: np.ndarray, labels: ArrayLike) -> Probe:
    """Fit on all of [rows, width]. Both classes must occur."""
    positive = np.asarray(labels, dtype=bool)
    return FoldFitter(activations, positive, np.zeros(len(positive), dtype=int)).probe(())


class FoldFitter:
    """Fits on one matrix with any of its folds left out. The passes that such fits share are made once."""

    def __init__(self, activations: np.ndarray, positive: np.ndarray, fold: np.ndarray) -> None:
        if not np.isfinite(activations).all():
            raise ValueError("a probe was given activations that are not finite")
        self._positive, self._fold = positive, fold
        # The intercept is not penalised, so the origin cannot change a fit. One amid the rows suits float32.
        self._origin = activations.mean(axis=0, dtype=float).astype(np.float32)
        self._centred = (activations - self._origin).astype(np.float32, copy=False)
        self._means, self._variances = np.empty((2, fold.max() + 1, activations.shape[1]))
        for number in range(fold.max() + 1):
            members = self._centred[fold == number].astype(float)
            self._means[number] = members.mean(axis=0)
            members -= self._means[number]
            self._variances[number] = np.einsum("ij,ij->j", members, members) / len(members)

    def probe(self, left_out: tuple[int, ...]) -> Probe:
        weight, bias = self._fit(~np.isin(self._fold, left_out))
        return Probe(weight, bias - float(self._origin @ weight))

    def held_out(self, left_out: tuple[int, ...]) -> np.ndarray:
        """Decision values of the rows in the folds `left_out`, from a fit on the others."""
        training = ~np.isin(self._fold, left_out)
        weight, bias = self._fit(training)
        return np.asarray((self._centred @ weight.astype(np.float32))[~training] + np.float64(bias))

    def _fit(self, training: np.ndarray) -> tuple[np.ndarray, float]:
        """The weight and bias for centred rows. `training` masks whole folds."""
        shares = np.bincount(self._fold, weights=training) / training.sum()
        mean = shares @ self._means
        variance = shares @ (self._variances + (self._means - mean) ** 2)
        varies = variance > (1e-12 * mean) ** 2  # a constant column's variance is rounding, not always 0
        scale = np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=varies)
        standard = self._centred[training]
        standard -= mean.astype(np.float32)
        standard *= scale.astype(np.float32)
        coefficients, intercept = _solve(standard, self._positive[training])
        weight = coefficients * scale
        return weight, intercept - float(mean @ weight)


def _solve(standard: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
    rows, width = standard.shape
    if positive.all() or not positive.any():
        raise ValueError("a probe needs rows of both classes")
    if rows <= np.clip(width, GRAM_ROWS[0], GRAM_ROWS[-1]):
        dual, intercept = _newton((standard @ standard.T).astype(float), np.where(positive, 1.0, -1.0))
        return (dual.astype(np.float32) @ standard).astype(float), intercept
    from sklearn.linear_model import LogisticRegression

    if width <= GRAM_ROWS[0]:
        model = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(standard.astype(float), positive)
    else:
        model = LogisticRegression(max_iter=1000, tol=1e-5).fit(standard, positive)
    return model.coef_[0].astype(float), float(model.intercept_[0])


def _newton(gram: np.ndarray, sign: np.ndarray) -> tuple[np.ndarray, float]:
    """Minimise Σ log(1 + exp(−sign · f)) + ½ aᵀ G a over a and b, where f = G a + b."""
    dual, intercept, decision = np.zeros(len(sign)), 0.0, np.zeros(len(sign))
    loss = len(sign) * np.log(2)
    # Wide data is separable, with margins that grow as the log of the width. Starting there saves steps.
    around = sign * 0.7 * np.log1p(gram.diagonal().mean())
    for step in range(NEWTON_STEPS):
        new_dual, new_intercept = _least_squares_step(gram, sign, around)
        change = gram @ new_dual + new_intercept - decision
        if step > 0 and np.abs(change).max() < TOLERANCE:
            return new_dual, new_intercept
        for size in 0.5 ** np.arange(40):
            trial_dual, trial = dual + size * (new_dual - dual), decision + size * change
            trial_intercept = intercept + size * (new_intercept - intercept)
            trial_loss = np.logaddexp(0, -sign * trial).sum() + trial_dual @ (trial - trial_intercept) / 2
            if trial_loss <= loss + 1e-10:
                dual, intercept, decision, loss = trial_dual, trial_intercept, trial, trial_loss
                break
        around = decision
    raise ArithmeticError("the probe's logistic regression did not converge")


def _least_squares_step(gram: np.ndarray, sign: np.ndarray, around: np.ndarray) -> tuple[np.ndarray, float]:
    """The minimum of the loss's quadratic model at `around`: solves (G + W⁻¹) a + b = z with Σa = 0."""
    odds = np.exp(-np.clip(sign * around, -30, 30))
    system = gram.copy()
    system.flat[:: len(sign) + 1] += 2 + odds + 1 / odds
    sides = np.array([around + sign * (1 + odds), np.ones(len(sign))])
    _, solution, failed = lapack.dposv(system.T, sides.T, lower=True, overwrite_a=True, overwrite_b=True)
    if failed:
        raise ArithmeticError("the probe's Gram matrix is not positive definite")
    working, ones = solution.T
    intercept = working.sum() / ones.sum()
    return working - intercept * ones, float(intercept)
