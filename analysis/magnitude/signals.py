"""K and E from each block's magnitude: the mean absolute input of its down projection."""

import numpy as np

from familiar.analysis.stats import auroc, fit_probe


def k_block(blocks: int) -> int:
    """⌊0.87 L + 0.5⌋, counted from 1. Whole numbers, so that no depth is decided by rounding."""
    return (87 * blocks + 50) // 100


def e_blocks(blocks: int) -> list[int]:
    """The blocks at relative depth 0.60 to 0.73, ends included, or else the one nearest the middle of that band."""
    band = [block for block in range(1, blocks + 1) if 60 * blocks <= 100 * block <= 73 * blocks]
    return band or [min(range(1, blocks + 1), key=lambda block: abs(1000 * block - 665 * blocks))]


def k_signal(magnitudes: np.ndarray) -> np.ndarray:
    """From [rows, blocks] at the last prompt token."""
    return magnitudes[:, k_block(magnitudes.shape[1]) - 1].astype(float)


def e_signal(magnitudes: np.ndarray) -> np.ndarray:
    """From [rows, blocks] at the first generated token."""
    return magnitudes[:, np.array(e_blocks(magnitudes.shape[1])) - 1].mean(axis=1, dtype=float)


def sign(labels: np.ndarray, values: np.ndarray) -> float:
    """1 if the positive class is higher on these rows, else -1. NaN with one class."""
    area = auroc(labels, values)
    return np.nan if np.isnan(area) else 1.0 if area >= 0.5 else -1.0


def gate_risks(train: dict[str, np.ndarray], risky: np.ndarray, scored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Risks for the rows of `scored`, oriented and fitted on `train`. Both map `K`, `E` and `entropy` to values."""
    if risky.all() or not risky.any():
        return {}
    fitted, wanted = (np.column_stack([rows["K"], rows["entropy"]]) for rows in (train, scored))
    risks = {name: sign(risky, train[name]) * scored[name] for name in ("K", "E")}
    return risks | {"K+entropy": fit_probe(fitted, risky)(wanted)}
