"""Risk against coverage: the error rate among the rows that a gate finds least risky."""

import numpy as np

from familiar.analysis.stats import Estimate, bootstrap, wilson


def error_curve(errors: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """The error rate of the k least risky rows, for k = 1...n. Tied rows count as their group's mean error."""
    return _curve(errors, _tie_groups(risk))


def aurc(errors: np.ndarray, risk: np.ndarray, *, groups: np.ndarray | None = None, seed: int = 0) -> Estimate:
    """The area under the risk-coverage curve. A gate that knows nothing scores the base error; lower is better."""
    return bootstrap(lambda *drawn: _curve(*drawn).mean(), errors, _tie_groups(risk), groups=groups, seed=seed)


def error_at(curve: np.ndarray, coverage: float) -> Estimate:
    answered = max(1, round(coverage * len(curve)))
    return wilson(curve[answered - 1] * answered, answered)


def _tie_groups(risk: np.ndarray) -> np.ndarray:
    return np.unique(risk, return_inverse=True)[1]


def _curve(errors: np.ndarray, ties: np.ndarray) -> np.ndarray:
    sizes = np.bincount(ties)
    ranked_errors = np.repeat(np.bincount(ties, errors) / np.maximum(sizes, 1), sizes)
    return ranked_errors.cumsum() / np.arange(1, len(ties) + 1)
