"""The figures of the gradation section. Its tables arrive with `model` naming one model under one prompt."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.analysis.gradation.curves import FABRICATED, strength_by_depth
from familiar.analysis.gradation.domain import MAIN_READOUTS
from familiar.analysis.report import (
    FEW_MODELS,
    PAGE_WIDTH,
    Section,
    band,
    colour,
    colours,
    heat_map,
    reference_line,
    whiskers,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

READOUTS = {
    "probe": "Probe",
    "dispersion": "Dispersion",
    "ngram": "Spelling alone",
    "first_token_entropy": "First-token entropy",
    "lens_entropy": "Logit-lens entropy",
    "effective_rank": "Effective rank",
}
MARKERS = "osD^vP*X"


def decile_curves(section: Section, deciles: pd.DataFrame) -> None:
    shades = colours(deciles["domain"])

    def draw(axes: "Axes", model: str, readout: str) -> None:
        rows = deciles[(deciles["model"] == model) & (deciles["readout"] == readout)]
        for domain, own in rows.groupby("domain"):
            real, anchor = own[own["decile"] != FABRICATED], own[own["decile"] == FABRICATED]
            nudge = 0.7 * ((list(shades).index(domain) + 0.5) / len(shades) - 0.5)
            band(axes, real["decile"], *_bounded(real, "mean"), color=shades[domain], label=domain)
            at = [-1.6 + nudge] * len(anchor)
            whiskers(axes, at, *_bounded(anchor, "mean"), color=shades[domain], marker="D", markersize=3)
        reference_line(axes, -0.7, vertical=True)
        axes.set_xticks([-1.6, *range(10)], ["fab.", *map(str, range(10))])
        axes.set_xlim(-2.4, 9.4)
        if readout != "dispersion":
            axes.set_ylim(-0.03, 1.03)

    caption = "Mean score by popularity decile, from the rarest to the most popular. Diamonds are the fabricated names."
    units = {"probe": "P(real)", "dispersion": "z-score", "ngram": "P(real)"}
    _grid(section, "gradation-deciles", caption, list(deciles["model"].unique()), units, "Popularity decile", draw)


def layer_profiles(section: Section, profiles: pd.DataFrame, chosen: pd.DataFrame) -> None:
    shades = colours(profiles["domain"])
    strengths = {model: strength_by_depth(own) for model, own in profiles.groupby("model", sort=False)}
    lowest = min(0.5, *(own["strength"].min() for own in strengths.values()))

    def draw(axes: "Axes", model: str, readout: str) -> None:
        rows = strengths[model][strengths[model]["readout"] == readout]
        choices = chosen[(chosen["model"] == model) & (chosen["readout"] == readout) & (chosen["point"] == "prompt")]
        for domain, own in rows.groupby("domain"):
            axes.plot(own["depth"], own["strength"], color=shades[domain], label=domain, linewidth=1.1)
            best = own[own["layer"].isin(choices.loc[choices["domain"] == domain, "layer"])]
            axes.plot(best["depth"], best["strength"], "o", color=shades[domain], markersize=5, mec="white", zorder=3)
        reference_line(axes, 0.5)
        axes.set_ylim(lowest - 0.03, 1.02)

    caption = (
        "How well each layer tells popular from fabricated names at the prompt point; dots mark the layers chosen. "
        "Dispersion shows the better of its two metrics, in either direction. The peaks are optimistic."
    )
    units = {"probe": "AUROC, out of fold", "dispersion": "AUROC, folded"}
    _grid(section, "gradation-layers", caption, list(strengths), units, "Relative depth", draw)


def rho_by_readout(section: Section, rows: pd.DataFrame) -> None:
    shades = colours(rows["domain"])
    readouts = [name for name in READOUTS if name in set(rows["readout"])]
    models = rows.groupby("model", sort=False)
    caption = "Rank correlation of each score with popularity, among real entities. First-token entropy is negated."
    height = len(readouts) * min(0.7, 0.2 + 0.07 * len(shades))
    options: dict[str, Any] = {
        "xlabel": "Spearman ρ with popularity",
        "height": height,
        "width": min(PAGE_WIDTH, 2.2 + 2.4 * len(models)),
    }
    with section.figure("gradation-rho", caption, len(models), **options) as panels:
        for axes, (model, own) in zip(panels, models, strict=True):
            for rank, (domain, shade) in enumerate(shades.items()):
                points = own[own["domain"] == domain]
                at = points["readout"].map(readouts.index) + 0.7 * ((rank + 0.5) / len(shades) - 0.5)
                whiskers(axes, at, *_bounded(points, "rho"), horizontal=True, color=shade, label=domain)
            reference_line(axes, 0, vertical=True)
            axes.set_yticks(range(len(readouts)), [READOUTS[name] for name in readouts])
            axes.set_ylim(len(readouts) - 0.5, -0.5)
            axes.set_title(model)


def rho_by_size(section: Section, models: pd.DataFrame) -> None:
    shades = colours(models["family"])
    caption = "Each model's ρ, averaged over the domains, against its size. Lines join the models of a family."
    options: dict[str, Any] = {"xlabel": "Parameters (billions)", "ylabel": "Spearman ρ with popularity", "height": 2.2}
    with section.figure("gradation-size", caption, 2, width=PAGE_WIDTH, **options) as panels:
        for axes, readout in zip(panels, MAIN_READOUTS, strict=True):
            for rank, (family, shade) in enumerate(shades.items()):
                own = models[(models["readout"] == readout) & (models["family"] == family)].sort_values("size")
                marks: dict[str, Any] = {"marker": MARKERS[rank % len(MARKERS)], "linestyle": "-", "linewidth": 0.9}
                whiskers(axes, own["size"], *_bounded(own, "rho"), color=shade, label=family, **marks)
            if not np.isnan(spelling := models.loc[models["readout"] == "ngram", "rho"].mean()):
                reference_line(axes, spelling, color=colour("ngram"), linestyle="--", label="spelling alone")
            reference_line(axes, 0)
            axes.set_xscale("log")
            smallest, largest = models["size"].min(), models["size"].max()
            axes.set_xlim(smallest / 1.5, largest * 1.5)
            axes.locator_params("x", subs=(1, 2, 5) if largest < 100 * smallest else (1,))
            axes.set_title(READOUTS[readout])


def head_maps(section: Section, heads: pd.DataFrame) -> None:
    models = heads.groupby("model", sort=False)
    caption = "How well each head's attention entropy tells known from fabricated names, averaged over the domains."
    options: dict[str, Any] = {"xlabel": "Layer", "ylabel": "Head", "sharex": False, "sharey": False, "columns": 2}
    with section.figure(
        "gradation-heads", caption, len(models), width=min(PAGE_WIDTH, 4.6 * len(models)), **options
    ) as panels:
        for axes, (model, own) in zip(panels, models, strict=True):
            matrix = own.pivot_table("separation", "head", "layer")
            mesh = heat_map(axes, matrix, list(matrix.index), list(matrix.columns), low=0.5, cmap="Blues")
            axes.set_title(model)
        panels[0].figure.colorbar(mesh, ax=panels, label="AUROC, folded", shrink=min(1, 2 / len(models)))


def _grid(
    section: Section,
    name: str,
    caption: str,
    models: list[str],
    units: Mapping[str, str],
    xlabel: str,
    draw: Callable[["Axes", str, str], None],
) -> None:
    """A panel for each model and each readout in `units`, which gives its y-axis label.

    A few models share one figure. More get a figure for each main readout.
    """
    if len(models) <= FEW_MODELS:
        cells = [(model, readout) for model in models for readout in units]
        options: dict[str, Any] = {"columns": len(units), "xlabel": xlabel, "sharey": False, "width": PAGE_WIDTH}
        with section.figure(name, caption, len(cells), **options) as panels:
            for axes, (model, readout) in zip(panels, cells, strict=True):
                draw(axes, model, readout)
                axes.set_title(READOUTS[readout] if len(models) == 1 else f"{model}\n{READOUTS[readout]}")
                axes.set_ylabel(units[readout])
        return
    for readout in MAIN_READOUTS:
        options = {"columns": 4, "xlabel": xlabel, "ylabel": units[readout], "height": 1.45}
        with section.figure(f"{name}-{readout}", f"{READOUTS[readout]}. {caption}", len(models), **options) as panels:
            for axes, model in zip(panels, models, strict=True):
                draw(axes, model, readout)
                axes.set_title(model)


def _bounded(rows: pd.DataFrame, name: str) -> tuple[pd.Series, pd.Series, pd.Series]:
    return rows[name], rows[f"{name}_low"], rows[f"{name}_high"]
