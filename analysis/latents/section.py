"""The report's section on entity latents."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from familiar.analysis.latents.effects import BASELINE, REMOVED
from familiar.analysis.latents.labels import SIDES
from familiar.analysis.report import (
    Section,
    band,
    colour,
    counted,
    estimate,
    heat_map,
    listing,
    number,
    percent,
    reference_line,
    whiskers,
)

Tables = Mapping[str, pd.DataFrame]

POOR_FIT = 0.3
"""An SAE that explains less of the variance than this is flagged."""
SETS = {"unknown": "unknown test entities", "fabricated": "fabricated names", "held_out": "the held-out names"}
MEASURES = {"refusal": "refusal rate", "yes_no": "logit(yes) − logit(no)", "entity_attention": "attention to the name"}
SITES = {
    "entity": "every token of the name",
    "entity_point": "the name's last token",
    "prompt_point": "the last position",
}


def section(tables: Tables) -> Section:
    page = Section(
        "Entity latents",
        "Entities are labelled known or unknown by the model's own answers. The latents of a sparse autoencoder (SAE) "
        "that best separate them are chosen on half of the entities, then checked and steered with on others.",
    )
    for name, add in {
        "latents_entities": _labels,
        "latents_layers": _layers,
        "latents": _top_latents,
        "latents_checks": _checks,
        "latents_effects": _effects,
        "latents_steering": _steering,
        "latents_attention": _attention,
        "latents_patching": _patching,
        "latents_uncertainty": _uncertainty,
        "latents_notes": _notes,
    }.items():
        if len(tables.get(name, ())):
            add(page, tables[name])
    return page


def _labels(page: Section, entities: pd.DataFrame) -> None:
    real = entities[entities["kind"] == "real"]
    real = real.assign(**{side: real["label"] == side for side in SIDES})
    table = real.groupby(["model", "domain"], sort=False).agg(
        n=("entity", "size"), known=("known", "sum"), unknown=("unknown", "sum"), selects=("selects", "first")
    )
    page.table(
        table.reset_index(), "Real entities by label. A domain with too few of either takes no part in the selection."
    )


def _layers(page: Section, layers: pd.DataFrame) -> None:
    models = list(layers.groupby("model", sort=False))
    caption = (
        "The best latent's separation on the training entities. Solid: the minimum over domains, among latents that "
        "are rare in the background. Dotted: the best in any one domain, unfiltered."
    )
    with page.figure("latents-layers", caption, len(models), xlabel="layer", ylabel="separation", sharex=False) as axes:
        for panel, (model, rows) in zip(axes, models, strict=True):
            for side, own in rows.groupby("side"):
                panel.plot(own["layer"], own["separation"], "o-", color=colour(side), label=side)
                panel.plot(own["layer"], own["single_domain_separation"], ":", color=colour(side))
            panel.set(title=model, ylim=(0, 1.05))
            panel.locator_params(axis="x", integer=True)
    for model, rows in models:
        if poor := sorted(set(rows["layer"][rows["explained_variance"] < POOR_FIT])):
            trained = (rows["sae"] == "trained").all()
            advice = "Trained ones are coarse, so go by the checks below" if trained else "Check that it fits the model"
            page.note(
                f"{model}: at layer {listing(poor)}, the SAE explains under {percent(POOR_FIT)} of the variance "
                f"among names outside the training split. {advice}."
            )


def _top_latents(page: Section, latents: pd.DataFrame) -> None:
    best = latents.groupby(["model", "side"], sort=False).head(3)
    page.table(best, "The best latents over all layers, and the entities on which they are strongest.", digits=3)


def _checks(page: Section, checks: pd.DataFrame) -> None:
    for model, rows in checks[(checks["side"] == "unknown") & checks["auroc"].notna()].groupby("model", sort=False):
        first = rows.iloc[0]
        results = [
            f"{estimate(row, 'auroc')} on {SETS[row['set']]} (n = {row['n']:,} against {row['n_known']:,} known; "
            f"spelling alone {number(row['spelling_auroc'])})"
            for _, row in rows.iterrows()
        ]
        page.finding(
            f"{model}: the unknown latent, number {first['latent']} of layer {first['layer']}, "
            f"has an AUROC of {listing(results)}."
        )
    page.table(checks, "The chosen latents on names that had no say in the choice, against known test entities.")


def _effects(page: Section, effects: pd.DataFrame) -> None:
    page.heading("Steering")
    refusal = effects[(effects["measure"] == "refusal") & (effects["direction"] == "unknown")]
    for _, row in refusal.iterrows():
        page.finding(
            f"{row['model']}: on {row['label']} entities (n = {row['n']:,}, {percent(row['baseline'])} refused), "
            f"the unknown latent at dose {row['dose']:g} changes the refusal rate by {estimate(row, 'change')}, "
            f"and {counted(row['controls'], 'random latent')} by {number(row['random_change'])} on average: "
            f"a difference of {estimate(row, 'beyond_random')}."
        )
    panels = list(effects.groupby(["model", "measure"], sort=False))
    caption = "Each edit's change, with its 95% interval. Grey: the random latents' mean ± one standard deviation."
    with page.figure("latents-effects", caption, len(panels), height=2.1, sharex=False, sharey=False) as axes:
        for panel, ((model, measure), rows) in zip(axes, panels, strict=True):
            for place, (_, row) in enumerate(rows.iterrows()):
                shade = colour(row["direction"])
                whiskers(
                    panel, place, row["change"], row["change_low"], row["change_high"], horizontal=True, color=shade
                )
                mean, spread = row["random_change"], row["random_sd"]
                whiskers(
                    panel, place + 0.25, mean, mean - spread, mean + spread, horizontal=True, color=colour("random")
                )
            edits = rows["direction"].map({"known": "+ known", "unknown": "+ unknown", REMOVED: "unknown removed"})
            labels = list(edits + ",\non " + rows["label"])
            panel.set(title=model, xlabel=f"change in\n{MEASURES[measure]}", ylim=(len(rows) - 0.4, -0.4))
            panel.set_yticks(range(len(rows)), labels)
            reference_line(panel, 0, vertical=True)
    columns = {"model": "model", "direction": "direction", "label": "entities", "n": "n", "baseline": "unsteered"}
    columns |= {"change": "change", "beyond_random": "less random latents'", "beaten": "controls beaten"}
    for measure, rows in effects.groupby("measure", sort=False):
        beaten = [f"{row.controls_beaten:.0f} of {row.controls}" if row.controls else "" for row in rows.itertuples()]
        caption = f"The change in {MEASURES[measure]}. A control is beaten in a one-sided Welch test."
        page.table(rows.assign(beaten=beaten), caption, columns, digits=3)


def _steering(page: Section, rates: pd.DataFrame) -> None:
    chosen = rates[~rates["direction"].str.startswith("random")]
    page.table(chosen, f"The answers under each direction; “{BASELINE}” is unsteered.")
    for model, rows in rates.groupby("model", sort=False):
        if not rows["refusal_rate"].any():
            page.note(f"{model} never refused, steered or not, so its refusal rate says nothing about the latents.")


def _attention(page: Section, heads: pd.DataFrame) -> None:
    page.heading("Attention and patching")
    _head_maps(
        page, heads, "gap", "latents-attention", "Attention to the name's last token: known less unknown entities."
    )
    top = heads.sort_values("gap", ascending=False).groupby("model", sort=False).head(3)
    page.table(top, "The heads with the largest gap. Being the largest of many, these gaps are optimistic.", digits=3)


def _head_maps(page: Section, heads: pd.DataFrame, column: str, name: str, caption: str) -> None:
    models = list(heads.groupby("model", sort=False))
    with page.figure(
        name, caption, len(models), xlabel="head", ylabel="layer", height=2.4, sharex=False, sharey=False
    ) as axes:
        for panel, (model, rows) in zip(axes, models, strict=True):
            grid = rows.pivot(index="layer", columns="head", values=column).astype(float)
            reach = float(np.nan_to_num(grid.abs().max(axis=None))) or 1.0
            mesh = heat_map(panel, grid, list(grid.index), list(grid.columns), low=-reach, high=reach)
            panel.figure.colorbar(mesh, ax=panel, label=column.capitalize())
            panel.set_title(model)


def _patching(page: Section, patches: pd.DataFrame) -> None:
    models = list(patches.groupby("model", sort=False))
    caption = (
        "Recovery of the known entity's logit difference when its residual is copied into an unknown entity's run."
    )
    with page.figure("latents-patching", caption, len(models), xlabel="layer", ylabel="recovery", sharex=False) as axes:
        for panel, (model, rows) in zip(axes, models, strict=True):
            for site, label in SITES.items():
                own = rows[rows["site"] == site]
                band(panel, own["layer"], own["recovery"], own["recovery_low"], own["recovery_high"], label=label)
            panel.set_title(model)
            panel.locator_params(axis="x", integer=True)
    caption = "Recovery when one head's output at the last position is copied."
    _head_maps(page, patches[patches["site"] == "head"], "recovery", "latents-patching-heads", caption)
    for _, row in patches.drop_duplicates("model").iterrows():
        gap = f"{row['model']}: the logit difference to recover is {estimate(row, 'gap')} (n = {row['n']} pairs)"
        if row["gap_low"] > 0:
            page.text(f"{gap}.")
        else:
            page.note(f"{gap}, so recovery means little. Give each attribute a statement that stops at the answer.")


def _uncertainty(page: Section, found: pd.DataFrame) -> None:
    page.heading("Uncertainty latents")
    for _, row in found.iterrows():
        if pd.isna(row["auroc"]):
            page.note(f"{row['model']}: no test of the uncertainty latent: it takes right and wrong answers.")
        else:
            page.finding(
                f"{row['model']}: before the answer, a latent of layer {row['layer']} tells wrong answers from right "
                f"ones at AUROC {estimate(row, 'auroc')} (n = {row['n']:,}, refusals left out)."
            )
    page.table(
        found,
        "The latent with the largest Welch t in its weakest domain, on equally many right and wrong test answers.",
    )


def _notes(page: Section, notes: pd.DataFrame) -> None:
    for row in notes.itertuples():
        add = page.finding if row.part == "latents" else page.note
        add(f"{row.model}, {row.part.replace('_', '/')}: {row.note}.")
