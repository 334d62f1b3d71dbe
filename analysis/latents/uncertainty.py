"""Uncertainty latents: those that, before the answer, tell a wrong one from a right one.

`answers` has a row for each question that was not refused, with `entity`, `domain`, `split` and the boolean `wrong`.
"""

from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.latents.labels import usable_domains
from familiar.analysis.stats import auroc_interval, bootstrap
from familiar.harness.keys import digest
from familiar.harness.sae import Sae

THRESHOLDS = 100


def training_domains(answers: pd.DataFrame) -> list[str]:
    training, wrong = (answers["split"] == "train").to_numpy(), answers["wrong"].to_numpy(bool)
    return usable_domains(answers["domain"].to_numpy(), training & wrong, training & ~wrong)


def welch_t(sae: Sae, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[latents]: positive where activations are higher on the `first` states, and 0 where they are one constant."""
    means, shares = [], []
    for states in first, second:
        total, squares = np.zeros((2, sae.latents))
        for part in sae.encode_in_parts(states):
            total += part.sum(axis=0, dtype=float)
            squares += np.square(part, dtype=float).sum(axis=0)
        count = len(states)
        means.append(total / count)
        shares.append(np.maximum(squares - total**2 / count, 0) / (count - 1) / count)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num((means[0] - means[1]) / np.sqrt(shares[0] + shares[1]))


def scan_uncertainty(sae: Sae, states: np.ndarray, answers: pd.DataFrame) -> dict[str, Any]:
    """The layer's latent with the largest lowest t over domains, on the training rows, and its activations on all."""
    wrong, scores = answers["wrong"].to_numpy(bool), []
    for domain in training_domains(answers):
        rows = ((answers["split"] == "train") & (answers["domain"] == domain)).to_numpy()
        scores.append(welch_t(sae, states[rows & wrong], states[rows & ~wrong]))
    lowest = np.min(scores, axis=0)
    latent = int(lowest.argmax())
    return {"latent": latent, "t": float(lowest[latent]), "activations": sae.activations(states, [latent])[:, 0]}


def f1(wrong: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * (wrong & flagged).sum() / (wrong.sum() + flagged.sum() or np.nan))


def evaluate_uncertainty(answers: pd.DataFrame, activations: np.ndarray, seed: int) -> dict[str, pd.DataFrame]:
    """A threshold from the validation rows, and AUROC and F1 on the test rows. Both are cut to classes of one size."""
    answers = answers.assign(activation=activations, draw=[digest(seed, row) for row in answers["question"]])

    def balanced(split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = answers[answers["split"] == split].sort_values("draw")
        rows = rows.groupby("wrong").head(min(rows["wrong"].sum(), (~rows["wrong"]).sum()))
        return rows["wrong"].to_numpy(bool), rows["activation"].to_numpy(), rows["entity"].to_numpy()

    wrong, values, _ = balanced("validation")
    candidates = np.linspace(values.min(), values.max(), THRESHOLDS) if len(values) else [np.nan]
    threshold = max(candidates, key=lambda candidate: f1(wrong, values > candidate))
    wrong, values, names = balanced("test")
    area = auroc_interval(wrong, values, groups=names, seed=seed)
    scored = slice(0 if np.isnan(threshold) else None)
    score = bootstrap(f1, wrong[scored], (values > threshold)[scored], groups=names[scored], seed=seed)
    row = {"n": len(wrong), **area.columns("auroc"), "threshold": float(threshold), **score.columns("f1")}
    return {"test": pd.DataFrame([row])}
