"""Scores along the two axes: deciles of popularity, and depth."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import Cell, auroc_interval, mean_interval, separation, spearman

FABRICATED = -1
"""The decile under which the fabricated anchor is listed."""
TREND = 0.5
BAND = 0.9
DECILE_COLUMNS = dict.fromkeys(("decile", "n"), int) | {
    f"{name}{end}": float for name in ("mean", "auroc") for end in ("", "_low", "_high")
}


def decile_curve(scores: np.ndarray, entities: pd.DataFrame, method: Method) -> pd.DataFrame:
    """The mean score of each decile, and its raw AUROC against the fabricated names."""
    fabricated, decile = (entities["kind"] == "fabricated").to_numpy(), entities["decile"].to_numpy()
    rows = []
    for number in range(FABRICATED, 10):
        members = (fabricated if number == FABRICATED else decile == number) & np.isfinite(scores)
        if members.any():
            mean = mean_interval(scores[members], seed=method.seed)
            both = members | fabricated
            area = auroc_interval(~fabricated[both], scores[both], seed=method.seed)
            rows.append({"decile": number, "n": mean.n, **mean.columns("mean"), **area.columns("auroc")})
    return pd.DataFrame(rows, columns=list(DECILE_COLUMNS)).astype(DECILE_COLUMNS)


def trend(curve: pd.DataFrame, *, folded: bool) -> dict[str, Any]:
    """Whether the deciles' AUROC against the fabricated names is rising, flat or falling."""
    points = curve.dropna(subset="auroc")
    areas = separation(points["auroc"]) if folded else points["auroc"]
    rho = round(spearman(points["decile"], areas.round(12)), 12) if len(points) >= 3 else np.nan
    name = "undefined" if np.isnan(rho) else "rising" if rho >= TREND else "falling" if rho <= -TREND else "flat"
    return {"trend": name, "trend_rho": rho}


def layer_profile(profile: dict[Cell, float]) -> pd.DataFrame:
    """Anchor AUROC by layer. Depth runs from 0 at the readout's first layer to 1 at its last."""
    frame = pd.DataFrame(list(profile), columns=Cell._fields).astype({"point": str, "metric": str, "layer": int})
    depth = (frame["layer"] - frame["layer"].min()) / max(1, frame["layer"].max() - frame["layer"].min())
    return frame.assign(depth=depth.astype(float), auroc=np.array(list(profile.values()), dtype=float))


def strength_by_depth(profiles: pd.DataFrame) -> pd.DataFrame:
    """One value for each domain, readout and layer at the prompt point.

    A probe has a sign of its own and keeps its raw AUROC. Any other readout is folded, and takes its better metric.
    """
    rows = profiles[profiles["point"] == "prompt"].dropna(subset="auroc")
    rows = rows.assign(strength=rows["auroc"].where(rows["readout"] == "probe", separation(rows["auroc"])))
    return rows.groupby(["domain", "readout", "layer", "depth"], as_index=False)["strength"].max()


def depth_bands(profiles: pd.DataFrame, method: Method) -> pd.DataFrame:
    """The span of depths at which a readout reaches 90% of its best."""
    if method.selection == "in_sample":
        profiles = profiles.assign(auroc=separation(profiles["auroc"]))
    rows = strength_by_depth(profiles)
    strong = rows[rows["strength"] >= BAND * rows.groupby(["domain", "readout"])["strength"].transform("max")]
    return strong.groupby(["domain", "readout"], as_index=False).agg(
        from_layer=("layer", "min"),
        to_layer=("layer", "max"),
        from_depth=("depth", "min"),
        to_depth=("depth", "max"),
        best_auroc=("strength", "max"),
    )


def band_overlaps(bands: pd.DataFrame) -> pd.DataFrame:
    """Intersection over union of the bands of each pair of domains."""
    rows = []
    for readout, own in bands.groupby("readout"):
        for first, second in combinations(own.itertuples(), 2):
            starts, ends = (first.from_depth, second.from_depth), (first.to_depth, second.to_depth)
            hull = max(ends) - min(starts)
            overlap = max(0.0, min(ends) - max(starts)) / hull if hull else 1.0
            rows.append((readout, first.domain, second.domain, overlap))
    return pd.DataFrame(rows, columns=["readout", "domain_a", "domain_b", "overlap"])
