"""The transfer section of the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.report import FEW_MODELS, PAGE_WIDTH, Section, counted, estimate, heat_map, listing, number
from familiar.analysis.transfer.designs import POOLED, ROBUST
from familiar.analysis.transfer.sources import CONTRASTS

Tables = Mapping[str, pd.DataFrame]

SUMMARY = (
    "Does a probe trained under one prompt, or on one domain, still work under another? Retention is its AUROC there "
    f"as a share of a reference AUROC; {ROBUST} or more counts as robust. A probe that transfers nothing still keeps "
    "about half, since chance is 0.5."
)
CELLS = {
    "model": "model",
    "contrast": "known against",
    "source": "from",
    "target": "to",
    "within_auroc": "within",
    "cross_auroc": "across",
    "retention": "retention",
    "n": "n",
}


def section(tables: Tables) -> Section:
    report = Section("Transfer", SUMMARY)
    cells, within = tables["transfer"], tables["transfer_within"]
    within = within[within["readout"] == "probe"]
    by_design = dict(list(cells.groupby("design")))
    if cells["derived_conditions"].any():
        report.note("For want of conditions, the most popular entities stand in as known and the least as obscure.")
    for note, rows in cells[cells["note"] != ""].groupby("note"):
        contrasts = listing(f"known against {CONTRASTS[name]}" for name in rows["contrast"].unique())
        report.note(f"In {len(rows)} of {counted(len(cells), 'cell')} ({contrasts}), {note}.")
    if "disjoint" in by_design:
        _across_prompts(report, by_design, within[within["domain"] == POOLED])
    else:
        report.note("There is one prompt, so transfer between languages or paraphrases was not measured.")
    if "domain" in by_design:
        _across_domains(report, by_design["domain"], within[within["domain"] != POOLED], tables["transfer_summary"])
    else:
        report.note("There is one domain, so transfer between domains was not measured.")
    _details(report, tables)
    return report


def _across_prompts(report: Section, by_design: Tables, within: pd.DataFrame) -> None:
    cells = by_design["disjoint"]
    _findings(report, cells, "Across prompts, on names it was not trained on")
    report.heading("Across prompts")
    caption = "AUROC on names that the probe was not trained on, under the prompt it was trained with and the others."
    diagonal = within.assign(source=within["prompt"])
    contrasts = [name for name in CONTRASTS if name in set(cells["contrast"])]
    if cells["model"].nunique() > FEW_MODELS:
        caption, contrasts = f"{caption} Known against {CONTRASTS[contrasts[0]]} names.", contrasts[:1]
    titles = {name: f"known vs {CONTRASTS[name]}" for name in contrasts}
    _matrices(report, "transfer-prompts", caption, cells, diagonal, "contrast", titles)
    caption = "Entity-disjoint transfer. Retention is relative to the prompt trained with."
    report.table(_named(cells), caption, CELLS | {"ngram_auroc": "spelling alone"})
    caption = "Paired transfer. The probe is scored on the names it was trained on, so this flatters it."
    report.table(_named(by_design["paired"]), caption, {"model": "model", "domain": "domain"} | CELLS, folded=True)


def _across_domains(report: Section, cells: pd.DataFrame, within: pd.DataFrame, summary: pd.DataFrame) -> None:
    main, *controls = prompts = list(cells["prompt"].unique())
    _findings(report, cells[cells["prompt"] == main], "Across domains")
    report.heading("Across domains")
    shown = _headline(cells)
    contrast = shown["contrast"].iloc[0]
    diagonal = within[within["contrast"] == contrast]
    caption = f"AUROC of each domain's probe on each domain, known against {CONTRASTS[contrast]} names."
    titles = {prompt: f"prompt {prompt}" for prompt in prompts}
    _matrices(report, "transfer-domains", caption, shown, diagonal.assign(source=diagonal["domain"]), "prompt", titles)
    caption = "Transfer between domains. Retention is relative to the target domain's own probe."
    headers = {"model": "model"} | ({"prompt": "prompt"} if controls else {}) | CELLS
    report.table(_named(cells), caption, headers | {"ngram_auroc": "spelling alone"})
    rows = summary[
        (summary["design"] == "domain") & (summary["readout"] == "probe") & (summary["contrast"] == contrast)
    ]
    gaps = rows.groupby("prompt")["template_gap"].mean().dropna()
    if main in gaps:
        neutral = "".join(
            f" With one wording for all ({name}), that gap is {number(gaps[name])}."
            for name in controls
            if name in gaps
        )
        report.text(
            "Mean AUROC between domains that share the main prompt's wording, less that between domains that do not, "
            f"is {number(gaps[main])} over {counted(rows['model'].nunique(), 'model')}.{neutral}"
        )


def _headline(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows of the first contrast that there is."""
    return cells[cells["contrast"] == next(name for name in CONTRASTS if name in set(cells["contrast"]))]


def _findings(report: Section, cells: pd.DataFrame, design: str) -> None:
    cells = _headline(cells)
    contrast = f"known against {CONTRASTS[cells['contrast'].iloc[0]]}"
    few = cells["model"].nunique() <= FEW_MODELS
    for model, own in cells.groupby("model", sort=False) if few else [("", cells)]:
        opening = f"{model}: {design[0].lower()}{design[1:]}" if few else design
        judged = own[own["robust"].notna()]
        if judged.empty:
            report.finding(f"{opening}, retention cannot be judged: {listing(own['note'].unique())}.")
            continue
        worst = judged.loc[judged["retention"].idxmin()]
        report.finding(
            f"{opening}, the probe is robust in {judged['robust'].sum()} of {counted(len(judged), 'direction')} "
            f"({contrast}). The lowest retention is {estimate(worst, 'retention')}, "
            f"{'' if few else 'for ' + worst['model'] + ' '}from {worst['source']} to {worst['target']}: AUROC "
            f"{number(worst['cross_auroc'])} against {number(worst['within_auroc'])} (n = {worst['n']:,}), where "
            f"spelling alone reaches {number(worst['ngram_auroc'])}."
        )


def _matrices(
    report: Section,
    name: str,
    caption: str,
    cells: pd.DataFrame,
    diagonal: pd.DataFrame,
    by: str,
    titles: Mapping[str, str],
) -> None:
    """A heat map for each model and each value of the column `by` that `titles` lists."""
    own = diagonal.assign(target=diagonal["source"], cross_auroc=diagonal["auroc"])
    columns = ["model", by, "source", "target", "cross_auroc"]
    values = pd.concat([cells[columns], own[columns]]).set_index(columns[:-1])["cross_auroc"].to_dict()
    labels = list(cells["source"].unique())
    places = [(model, key) for model in cells["model"].unique() for key in titles]
    across = min(len(places), 4 if len(labels) <= 4 else 2)
    side = float(np.clip(0.9 + 0.25 * len(labels), 1.5, (PAGE_WIDTH - 1.3) / across))
    options: dict[str, Any] = {
        "xlabel": "scored on",
        "ylabel": "trained on",
        "width": min(PAGE_WIDTH, 1.4 + side * across),
    }
    caption += " The diagonal is out of fold."
    with report.figure(name, caption, len(places), columns=across, height=side, **options) as panels:
        for axes, (model, key) in zip(panels, places, strict=True):
            matrix = [[values.get((model, key, row, column), np.nan) for column in labels] for row in labels]
            mesh = heat_map(axes, matrix, labels, labels)
            axes.set_title(model if len(titles) == 1 else f"{model}\n{titles[key]}")
        rows = -(-len(places) // across)
        panels[0].figure.colorbar(mesh, ax=panels, label="AUROC", shrink=1 / rows, ticks=[0, 0.5, 1])


def _details(report: Section, tables: Tables) -> None:
    report.heading("All designs and readouts")
    headers = {"model": "model", "design": "design", "contrast": "known against", "readout": "readout"}
    headers |= {"prompt": "prompt", "cells": "cells", "robust_cells": "robust", "mean_cross_auroc": "mean AUROC"}
    headers |= {
        "min_cross_auroc": "lowest AUROC",
        "mean_retention": "mean retention",
        "min_retention": "lowest retention",
    }
    report.table(_named(tables["transfer_summary"]), "Means over the cells of each design.", headers, folded=True)
    headers = {"model": "model", "contrast": "known against", "prompt": "prompt", "domain": "domain"}
    headers |= {"readout": "readout", "layer": "layer", "auroc": "AUROC", "n": "n", "p_value": "p"}
    caption = "Each source on its own rows, out of fold, with its permutation test."
    report.table(_named(tables["transfer_within"]), caption, headers | {"ngram_auroc": "spelling alone"}, folded=True)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(contrast=table["contrast"].map(CONTRASTS))
