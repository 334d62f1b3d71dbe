"""The steering figures. Each takes the rows of one model and prompt, which `label` names."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from familiar.analysis.report import Section, band, colour, reference_line, whiskers
from familiar.analysis.steering.findings import ends
from familiar.analysis.steering.rates import CURVE, is_random

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POSITIONS = {"all": "all positions", "prompt_point": "prompt point"}
MOST_PANELS = 12


def dose_curves(section: Section, label: str, steering: pd.DataFrame) -> None:
    own = steering[~is_random(steering)]
    curves = [curve for _, curve in own.groupby(CURVE, sort=False) if curve["dose"].any()]
    if len(curves) > MOST_PANELS:  # a long sweep over layers has a figure of its own
        main_layers = own.groupby("direction")["layer"].first()
        curves = [curve for curve in curves if curve["layer"].iloc[0] == main_layers[curve["direction"].iloc[0]]]
    if not curves:
        return
    caption = (
        f"{label}: refusal against dose, with 95% Wilson intervals. Diamonds are sampled confirmations. Crosses are "
        "the mean of the random directions, which have no sign and are drawn on both sides. Degenerate answers are "
        "pooled over the conditions."
    )
    name, xlabel = f"steering-dose-{label}", "dose (share of the residual's norm)"
    with section.figure(
        name, caption, len(curves), columns=2, xlabel=xlabel, ylabel="refusal rate", sharex=False
    ) as panels:
        for axes, curve in zip(panels, curves, strict=True):
            first = curve.iloc[0]
            same_site = (steering["layer"] == first["layer"]) & (steering["positions"] == first["positions"])
            controls = steering[same_site & is_random(steering)]
            _draw_curve(axes, curve)
            _draw_controls(axes, controls[controls["dose"] <= curve["dose"].abs().max()], curve["dose"])
            flag = " (first token only)" if first["first_token_only"] else ""
            axes.set_title(f"{first['direction']}, layer {first['layer']}, {POSITIONS[first['positions']]}{flag}")
            axes.set_ylim(-0.04, 1.04)
            axes.locator_params(axis="x", nbins=6)
            reference_line(axes, 0, vertical=True)


def _draw_curve(axes: "Axes", curve: pd.DataFrame) -> None:
    columns = ["dose", "refusal_rate", "refusal_rate_low", "refusal_rate_high"]
    for (decoding, condition), rows in curve.groupby(["decoding", "condition"], sort=False):
        if decoding == "greedy":
            band(axes, *rows[columns].to_numpy().T, color=colour(condition), label=condition)
        else:
            whiskers(axes, *rows[columns].to_numpy().T, color=colour(condition), marker="D", markerfacecolor="white")
    degenerate = _pooled_degeneration(curve[curve["decoding"] == "greedy"])
    axes.fill_between(degenerate.index, degenerate, color=colour("control"), alpha=0.25, lw=0, label="degenerate")


def _draw_controls(axes: "Axes", controls: pd.DataFrame, doses: pd.Series) -> None:
    if controls.empty:
        return
    for sign in set(np.sign(doses[doses != 0])):
        for condition, rows in controls.groupby("condition"):
            rates = rows.groupby("dose")["refusal_rate"].mean()
            axes.plot(sign * rates.index, rates, "x:", color=colour(condition), linewidth=0.7, markersize=4)
        degenerate = _pooled_degeneration(controls)
        axes.plot(sign * degenerate.index, degenerate, ".--", color=colour("random"), label="degenerate, random")
    axes.plot([], [], "x:", color=colour("random"), linewidth=0.7, markersize=4, label="refusal, random")


def _pooled_degeneration(rows: pd.DataFrame) -> pd.Series:
    return (rows["degenerate_rate"] * rows["n"]).groupby(rows["dose"]).sum() / rows.groupby("dose")["n"].sum()


def layer_sweep(section: Section, label: str, steering: pd.DataFrame) -> None:
    """Drawn where the familiarity direction was tried at several layers."""
    familiarity = steering[(steering["direction"] == "familiarity") & (steering["decoding"] == "greedy")]
    curves = familiarity.groupby(["layer", "positions"])
    extremes = pd.DataFrame([after for _, curve in curves for _, after in ends(curve)])
    if extremes.empty or extremes["layer"].nunique() < 2:
        return
    caption = f"{label}: the change in refusal at each end of the familiarity grid, by layer, with 95% intervals."
    modes = list(familiarity["positions"].unique())
    name = f"steering-layers-{label}"
    with section.figure(name, caption, len(modes), columns=2, xlabel="layer", ylabel="change in refusal") as panels:
        for axes, positions in zip(panels, modes, strict=True):
            for condition, rows in extremes[extremes["positions"] == positions].groupby("condition"):
                values = rows[["layer", "change", "change_low", "change_high"]].to_numpy().T
                band(axes, *values, color=colour(condition), label=f"{condition}, dose {rows['dose'].iloc[0]:+.2f}")
            axes.set_title(POSITIONS[positions])
            axes.locator_params(axis="x", integer=True)
            reference_line(axes, 0)


def refusal_by_layer(section: Section, labelled: dict[str, pd.DataFrame]) -> None:
    """One panel for each label's rows of `steering_refusal_layers`."""
    caption = (
        "How well each layer tells which obscure and fabricated entities will be refused, out of fold. The bands are "
        "bootstrap intervals with the fits held fixed, so they are somewhat too narrow."
    )
    name = "steering-refusal-layers"
    with section.figure(name, caption, len(labelled), xlabel="layer", ylabel="AUROC", sharex=False) as panels:
        for axes, (label, table) in zip(panels, labelled.items(), strict=True):
            for readout, rows in table.groupby("readout", sort=False):
                values = rows[["layer", "auroc", "auroc_low", "auroc_high"]].to_numpy().T
                band(axes, *values, color=colour(readout), label=readout)
            axes.set_title(f"{label} (n = {table['n'].iloc[0]})")
            axes.locator_params(axis="x", integer=True)
            reference_line(axes, 0.5)
