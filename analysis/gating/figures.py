"""The figures of the gating section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from familiar.analysis.gating.rows import ALL
from familiar.analysis.report import PAGE_WIDTH, Section, band, colour, colours, reference_line, whiskers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TARGETS = {
    "fabricated": "fabricated against real names",
    "incorrect": "wrong answers, real names",
    "incorrect_all": "wrong answers, all names",
    "incorrect_answered": "wrong answers, refusals set aside",
}
_NAMES = {
    "first_token_entropy": "first-token entropy",
    "d2hscore": "D2HScore",
    "eigentrack": "EigenTrack",
    "mind": "MIND",
    "ngram": "n-grams",
    "ngram_cv": "n-grams, cross-validated",
}
_COSTS = {"model_ms": "model time per query (ms)", "tokens": "tokens per query", "judge_calls": "judge calls per query"}
_MARKERS = "osD^vP<>Xph*"


def draw_aurocs(section: Section, gating: pd.DataFrame) -> None:
    gates, targets = list(gating["gate"].unique()), list(gating["target"].unique())
    shades = colours(gating["model"])
    caption = "AUROC of each gate with its 95% interval, on the same rows within each model and target."
    height = 0.6 + len(gates) * min(0.6, 0.1 + 0.06 * len(shades))
    with section.figure("gating-auroc", caption, len(targets), columns=4, xlabel="AUROC", height=height) as panels:
        for axes, target in zip(panels, targets, strict=True):
            for number, (model, shade) in enumerate(shades.items()):
                rows = gating[(gating["target"] == target) & (gating["model"] == model)]
                place = rows["gate"].map(gates.index) + 0.7 * ((number + 0.5) / len(shades) - 0.5)
                style = {"color": shade, "label": model if len(shades) > 1 else None}
                whiskers(axes, place, rows["auroc"], rows["auroc_low"], rows["auroc_high"], horizontal=True, **style)
            reference_line(axes, 0.5, vertical=True)
            axes.set_yticks(range(len(gates)), [_name(gate) for gate in gates])
            axes.set(title=TARGETS[target], ylim=(len(gates) - 0.5, -0.5))


def draw_risk_coverage(section: Section, curves: pd.DataFrame, gates: list[str]) -> None:
    caption = (
        "Error among the least risky rows, as a gate lets more of them through. "
        "The dotted line is the error without a gate."
    )
    for axes, rows in _by_model(section, curves, "gating-coverage-risk", caption, "coverage", "error rate"):
        for gate, curve in rows.groupby("gate", sort=False):
            style, width = _style(str(gate), gates), 2 if gate == "probe" else 0.9
            axes.plot(curve["coverage"], curve["error"], markevery=0.25, markersize=3.5, linewidth=width, **style)
        reference_line(axes, rows["error"].iloc[-1])


def draw_costs(section: Section, costs: pd.DataFrame, gates: list[str]) -> None:
    """`costs` joins one target of `gating` for each model with `gating_cost` and `gating_seconds`."""
    costs = costs.assign(
        model_ms=1000 * costs["model_seconds"], tokens=costs["tokens_read"] + costs["tokens_generated"]
    )
    caption = (
        "Quality against measured cost. Time is a query's share of its batches in this run, where the prompt pass went "
        "through every layer; an exported probe stops at its own. Tokens are those read and those generated."
    )
    models = costs.groupby("model", sort=False)
    with section.figure("gating-cost", caption, len(_COSTS) * len(models), sharex=False, height=2) as panels:
        cells = ((model, rows, cost) for model, rows in models for cost in _COSTS)
        for axes, (model, rows, cost) in zip(panels, cells, strict=True):
            for _, row in rows.iterrows():
                axes.plot(row[cost], row["auroc"], linestyle="none", markersize=5, **_style(row["gate"], gates))
            reference_line(axes, 0.5)
            axes.set_xlabel(_COSTS[cost])
            if cost == "model_ms":
                axes.set(ylabel="AUROC", title=_title(model, rows))
            elif cost == "judge_calls":
                axes.set(xticks=[0, 1], xlim=(-0.3, max(1, rows[cost].max()) + 0.3))


def draw_reliability(section: Section, reliability: pd.DataFrame) -> None:
    caption = "The probe's probabilities against the observed rate, as trained and after out-of-fold recalibration."
    for axes, rows in _by_model(section, reliability, "gating-reliability", caption, "predicted", "observed"):
        axes.plot([0, 1], [0, 1], color=colour("control"), linewidth=0.7, linestyle=":")
        for form, bins in rows.groupby("form", sort=False):
            style = {"label": form, "color": colour("obscure" if form == "raw" else "probe")}
            whiskers(axes, bins["predicted"], bins["observed"], bins["observed_low"], bins["observed_high"], **style)


def draw_coverage(section: Section, coverage: pd.DataFrame) -> None:
    caption = (
        "Whom the threshold lets through: real names by popularity decile (0 is the rarest), and fabricated ones (F)."
    )
    shades = colours(set(coverage["domain"]) - {ALL})
    for axes, rows in _by_model(
        section, coverage, "gating-coverage", caption, "popularity decile", "share let through"
    ):
        for domain, own in rows.groupby("domain", sort=False):
            deciles, fabricated = own[own["decile"].notna()], own[own["kind"] == "fabricated"]
            if domain == ALL:
                shares = ["coverage", "coverage_low", "coverage_high"]
                band(axes, deciles["decile"], *deciles[shares].T.to_numpy(), color="black", label="all domains")
                whiskers(axes, [-1.5] * len(fabricated), *fabricated[shares].T.to_numpy(), color="black")
            else:
                axes.plot(
                    deciles["decile"].astype(int), deciles["coverage"], color=shades[str(domain)], label=domain, lw=0.8
                )
        axes.set_xticks([-1.5, *range(10)], ["F", *map(str, range(10))])
        axes.set_ylim(-0.03, 1.03)


def _by_model(
    section: Section, table: pd.DataFrame, name: str, caption: str, xlabel: str, ylabel: str
) -> Iterator[tuple["Axes", pd.DataFrame]]:
    models = table.groupby("model", sort=False)
    with section.figure(
        name, caption, len(models), xlabel=xlabel, ylabel=ylabel, width=PAGE_WIDTH if len(models) > 1 else 5, height=2.4
    ) as panels:
        for axes, (model, rows) in zip(panels, models, strict=True):
            axes.set_title(_title(model, rows))
            yield axes, rows


def _title(model: object, rows: pd.DataFrame) -> str:
    return f"{model}\n{TARGETS[rows['target'].iloc[0]]}"


def _style(gate: str, gates: list[str]) -> dict[str, Any]:
    """Some gates share a colour, so each has a marker of its own too."""
    return {"color": colour(gate), "marker": _MARKERS[gates.index(gate) % len(_MARKERS)], "label": _name(gate)}


def _name(gate: str) -> str:
    return _NAMES.get(gate, gate.replace("_", " "))
