"""The probe as a gate: its threshold, and whom that threshold shuts out."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from familiar.analysis.gating.rows import ALL
from familiar.analysis.stats import wilson
from familiar.harness.gate.calibration import Threshold, strongest, thresholds, widest_within

OUTCOMES = {
    "incorrect_all": "answered wrongly",
    "incorrect": "answered wrongly",
    "fabricated": "fabricated",
}
"""What a threshold for each target counts as an error, in words."""


def default_target(labelled: Collection[str]) -> str:
    return "incorrect_all" if "incorrect_all" in labelled else "fabricated"


def calibration_labels(names: pd.Series, targets: pd.DataFrame) -> pd.DataFrame:
    """`targets` with each name labelled at most once, since the guarantee needs independent rows."""
    return targets.mask(names.duplicated().reset_index(drop=True), axis=0)


def population(rows: pd.DataFrame) -> str:
    """The rows in words. A guarantee holds for names that are drawn as these were."""
    real = rows[rows["kind"] == "real"]
    deciles = real.loc[real["decile"] >= 0, "decile"]
    spread = f", sampled from popularity deciles {deciles.min()} to {deciles.max()}," if len(deciles) else ""
    domains = ", ".join(sorted(rows["domain"].unique()))
    return (
        f"names mixed like the study's {len(rows):,} labelled, held-out ones: {len(real):,} real{spread} and "
        f"{len(rows) - len(real):,} fabricated ({domains})"
    )


def threshold_tables(
    rows: pd.DataFrame, target: pd.Series, scores: np.ndarray, max_error: float, confidence: float
) -> dict[str, pd.DataFrame]:
    """`gating_threshold`, with every candidate, and `gating_coverage` of all `rows` at the one that is `chosen`.

    Where none meets `max_error`, the one with the strongest guarantee is chosen, and is not `achieved`.
    """
    usable = target.notna().to_numpy() & np.isfinite(scores)
    if not usable.any():
        return {}
    candidates = thresholds(scores[usable], target[usable].to_numpy(bool), confidence)
    chosen = widest_within(candidates, max_error) or strongest(candidates)
    table = pd.DataFrame(candidates, columns=Threshold._fields).assign(
        n=int(usable.sum()),
        coverage=lambda table: table["answered"] / table["n"],
        achieved=lambda table: table["guaranteed_error"] <= max_error,
        chosen=[candidate is chosen for candidate in candidates],
        max_error=max_error,
        confidence=confidence,
        population=population(rows[usable]),
    )
    return {"gating_threshold": table, "gating_coverage": _coverage(rows.assign(passed=scores < chosen.below))}


def _coverage(rows: pd.DataFrame) -> pd.DataFrame:
    """By kind and by decile, in all domains and in each. `decile` is null on the rows that take a whole kind."""
    table = []
    for domain, scope in [(ALL, rows), *(rows.groupby("domain") if rows["domain"].nunique() > 1 else ())]:
        groups = [(kind, None, members) for kind, members in scope.groupby("kind")]
        groups += [("real", decile, members) for decile, members in scope[scope["decile"] >= 0].groupby("decile")]
        for kind, decile, members in groups:
            share = wilson(members["passed"].sum(), len(members))
            table.append({"domain": domain, "kind": kind, "decile": decile, "n": share.n, **share.columns("coverage")})
    return pd.DataFrame(table).astype({"decile": "Int64"})
