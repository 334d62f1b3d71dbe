"""The report's section on K and E."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from familiar.analysis.magnitude.hypotheses import TESTS
from familiar.analysis.report import Section, colour, counted, estimate, listing, number, reference_line, whiskers

TARGETS = {"answerable": ("K", "answerable questions from the rest"), "wrong": ("E", "wrong answers from right ones")}
HEADLINES = ("K_non_inferior", "E_beyond_entropy")


def section(tables: Mapping[str, pd.DataFrame]) -> Section:
    page = Section(
        "Magnitude: K and E",
        "K is the mean size of the MLP's activations at the last prompt token, in one late block, and E the same at "
        "the first answer token, in a band of middle blocks. Their signs are fixed on calibration questions, and both "
        "are compared with first-token entropy on the others.",
    )
    areas = tables["magnitude"]
    for name, rows in areas.groupby("set", sort=False):
        for target in TARGETS:
            _findings(page, str(name), target, rows[rows["target"] == target])
        if "magnitude_claims" in tables:
            _headline(page, tables["magnitude_claims"].query("set == @name"))
    for target in TARGETS:
        _figure(page, target, areas[(areas["target"] == target) & areas["auroc"].notna()])
    caption = "Unmatched questions fit into no triplet. An ungraded answer is empty, or the judge gave no verdict."
    columns = ["set", "model", "questions", "unmatched", "calibration", "correct", "incorrect", "refuse", "ungraded"]
    page.table(tables["magnitude_sets"], caption, columns)
    page.table(areas, "AUROC of each signal.", ["set", "model", "target", "signal", "n", "n_positive", "auroc"])
    if "magnitude_claims" in tables:
        page.heading("Verdicts")
        claims, models = (tables[f"magnitude_{name}"].replace({"test": TESTS}) for name in ("claims", "verdicts"))
        page.table(claims, "Each claim over the deciding models. A family passes if most of its models do.")
        columns = ["set", "model", "test", "n", "difference", "p_value", "holm_p_value", "passed"]
        page.table(models, "Each model's tests. Differences are in AUROC.", columns, digits=3)
    if "magnitude_pairs" in tables:
        _pairs(page, tables["magnitude_pairs"])
    return page


def _findings(page: Section, name: str, target: str, rows: pd.DataFrame) -> None:
    signal, task = TARGETS[target]
    own, entropy = (rows[rows["signal"] == wanted].set_index("model") for wanted in (signal, "entropy"))
    for model, note in own["note"][own["note"] != ""].items():
        page.note(f"{signal} is not estimated for {model} on {name}: {note}.")
    own = own[own["auroc"].notna()]
    if own.empty:
        page.finding(f"{name}: {signal} could not be estimated, as {rows['note'].iloc[0]}.")
    elif len(own) <= 2:
        for model, row in own.iterrows():
            page.finding(
                f"{name}, {model}: {signal} tells {task} at AUROC {estimate(row, 'auroc')}, "
                f"and entropy at {estimate(entropy.loc[model], 'auroc')} (n = {row['n']:,})."
            )
    else:
        spans = [f"{number(side['auroc'].min())} to {number(side['auroc'].max())}" for side in (own, entropy)]
        page.finding(
            f"{name}: over {counted(len(own), 'model')}, {signal} tells {task} at AUROC {spans[0]}, "
            f"and entropy at {spans[1]} (n ≥ {own['n'].min():,})."
        )
    if inverted := list(entropy.index[entropy["auroc_high"] < 0.5]):
        page.finding(f"{name}: entropy is below chance at this for {listing(inverted)}, so matching it says little.")


def _headline(page: Section, claims: pd.DataFrame) -> None:
    for claim in claims[claims["test"].isin(HEADLINES) & (claims["verdict"] != "not tested")].itertuples():
        verdict = claim.verdict.replace("partial", "partly confirmed")
        untested = f"; {claim.untested} could not be tested" if claim.untested else ""
        page.finding(
            f"{claim.set}: the claim that {TESTS[claim.test]} is {verdict} "
            f"({claim.models_passed} of {counted(claim.models, 'model')}, "
            f"{claim.families_passed} of {counted(claim.families, 'family', 'families')}{untested})."
        )


def _figure(page: Section, target: str, areas: pd.DataFrame) -> None:
    if areas.empty:
        return
    signal, task = TARGETS[target]
    models, sets = list(areas["model"].unique()), list(areas.groupby("set", sort=False))
    caption = f"Telling {task}: AUROC with 95% intervals. The dotted line is chance."
    height = 0.9 + 0.4 * len(models)
    with page.figure(f"magnitude-{target}", caption, len(sets), xlabel="AUROC", height=height) as axes:
        for panel, (name, rows) in zip(axes, sets, strict=True):
            signals = list(rows.groupby("signal", sort=False))
            for shift, (label, points) in zip(np.linspace(-0.25, 0.25, len(signals)), signals, strict=True):
                places = points["model"].map(models.index) + shift
                shade = colour({f"{signal}+entropy": "K+entropy", "surface": "control"}.get(label, label))
                bounds = points["auroc"], points["auroc_low"], points["auroc_high"]
                whiskers(panel, places, *bounds, horizontal=True, color=shade, label=label)
            reference_line(panel, 0.5, vertical=True)
            panel.set(title=name, yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.5, -0.5))


def _pairs(page: Section, pairs: pd.DataFrame) -> None:
    page.heading("Post-training")
    for name, rows in pairs[(pairs["signal"] == "K") & pairs["change"].notna()].groupby("set", sort=False):
        if len(rows) == 1:
            row = rows.iloc[0]
            page.finding(f"{name}: post-training changes K's AUROC by {estimate(row, 'change')} (n = {row['n']:,}).")
        else:
            page.finding(
                f"{name}: K's AUROC falls after post-training in {(rows['change'] < 0).sum()} of {len(rows)} pairs, "
                f"in {(rows['change_high'] < 0).sum()} with an interval that excludes 0."
            )
    for row in pairs[(pairs["signal"] == "K") & pairs["change"].isna()].itertuples():
        page.note(f"{row.base} and {row.post_trained} are not compared on {row.set}: of those they share, {row.note}.")
    page.table(pairs.drop(columns="note"), "From the base model to the post-trained one, on the same questions.")
