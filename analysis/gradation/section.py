"""The gradation section of the report."""

from collections.abc import Mapping

import pandas as pd

from familiar.analysis.gradation import figures
from familiar.analysis.gradation.figures import READOUTS
from familiar.analysis.gradation.heads import TOP
from familiar.analysis.report import FEW_MODELS, Section, counted, estimate, listing, number, p_number, p_value

Tables = Mapping[str, pd.DataFrame]

SUMMARY = (
    "Does the model's state, just before it answers, grow more familiar as entities grow more popular? A probe and a "
    "dispersion statistic are fitted to tell popular from fabricated names. ρ is then their rank correlation with "
    "popularity over all real entities, most of which they were not fitted on."
)
PLACE = {"model": "model", "domain": "domain", "readout": "readout"}


def section(tables: Tables) -> Section:
    tables = _one_series_per_prompt(tables)
    main, models = tables["gradation"], tables["gradation_models"]
    everything = pd.concat([main, tables["gradation_baselines"]], ignore_index=True)
    report = Section("Gradation", SUMMARY)
    _findings(report, everything, models)
    _caveats(report, main)
    if main["rho"].notna().any():
        figures.decile_curves(report, tables["gradation_deciles"])
        if main["model"].nunique() <= FEW_MODELS:
            figures.rho_by_readout(report, everything)
        if main["model"].nunique() > 1:
            figures.rho_by_size(report, models)
    _result_tables(report, everything, models)
    if main["layer"].notna().any():
        _depth(report, tables)
    _comparisons(report, tables)
    if "gradation_heads" in tables:
        _heads(report, tables)
    return report


def _one_series_per_prompt(tables: Tables) -> Tables:
    if tables["gradation"]["prompt"].nunique() == 1:
        return tables
    suffixed = ("model", "family", "families")
    return {
        name: table.assign(**{key: table[key] + " (" + table["prompt"] + ")" for key in suffixed if key in table})
        for name, table in tables.items()
    }


def _findings(report: Section, everything: pd.DataFrame, models: pd.DataFrame) -> None:
    probes = models[(models["readout"] == "probe") & models["rho"].notna()]
    rows = dict(list(everything.groupby("readout")))
    if probes.empty:
        report.finding(f"No ρ could be estimated for the probe: {listing(rows['probe']['note'].unique())}.")
        return
    if len(probes) > FEW_MODELS:
        report.finding(_all_models(probes, models))
    else:
        for _, row in probes.iterrows():
            report.finding(_one_model(row, models))
    cells = rows["probe"].dropna(subset="rho")
    areas = f"AUROC {_span(cells['anchor_auroc'])}; spelling alone {_span(rows['ngram']['anchor_auroc'])}"
    report.finding(
        _one_cell(cells.iloc[0], areas) if len(cells) == 1 else _many_cells(cells, areas, rows["dispersion"])
    )


def _one_model(row: pd.Series, models: pd.DataFrame) -> str:
    course = "falls with popularity" if row["rho_high"] < 0 else "does not clearly rise with popularity"
    if row["rho_low"] > 0:
        doubt = ", but not clearly more than spelling alone does" if row["rho_over_ngram_low"] <= 0 else ""
        course = f"rises with popularity{doubt}"
    return (
        f"{row['model']}: the probe's score {course}. ρ = {estimate(row, 'rho')} over {row['n']:,} real entities"
        f"{_beside(models, row['model'], ['dispersion', 'ngram'])}."
    )


def _all_models(probes: pd.DataFrame, models: pd.DataFrame) -> str:
    lowest, highest = probes.loc[probes["rho"].idxmin()], probes.loc[probes["rho"].idxmax()]
    rising = probes[probes["rho_low"] > 0]
    return (
        f"The probe's score rises with popularity in {len(rising)} of {len(probes)} models, and clearly more than "
        f"spelling alone does in {(rising['rho_over_ngram_low'] > 0).sum()}. ρ runs from {estimate(lowest, 'rho')} for "
        f"{lowest['model']} to {estimate(highest, 'rho')} for {highest['model']} (n = {highest['n']:,})"
        f"{_beside(models, highest['model'], ['ngram'])}."
    )


def _beside(models: pd.DataFrame, model: str, readouts: list[str]) -> str:
    rows = models[(models["model"] == model) & models["readout"].isin(readouts) & models["rho"].notna()]
    parts = [f"{READOUTS[row['readout']].lower()} gives {estimate(row, 'rho')}" for _, row in rows.iterrows()]
    return f"; {listing(parts)}" if parts else ""


def _one_cell(row: pd.Series, areas: str) -> str:
    verdict = "tells" if pd.notna(row["above_chance"]) and row["above_chance"] else "does not tell"
    return (
        f"The probe, at layer {row['layer']}, {verdict} popular from fabricated names above chance "
        f"({p_value(row['p_value'])} by permutation, n = {row['anchor_n']:,}; {areas})."
    )


def _many_cells(cells: pd.DataFrame, areas: str, dispersion: pd.DataFrame) -> str:
    what = "domains" if cells["model"].nunique() == 1 else "combinations of model and domain"
    trends = dispersion["trend"].value_counts()
    return (
        f"By a permutation test, the probe tells popular from fabricated names above chance in "
        f"{cells['above_chance'].sum()} of {len(cells)} {what} ({areas}). Dispersion's trend over the deciles is "
        f"rising in {trends.get('rising', 0)} and falling in {trends.get('falling', 0)}."
    )


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(number, (values.min(), values.max()))))


def _caveats(report: Section, main: pd.DataFrame) -> None:
    for note, rows in main[main["note"] != ""].groupby("note"):
        readouts = listing(rows["readout"].unique())
        report.note(f"No ρ for {readouts} in {listing(rows['domain'].unique())}: {note}.")
    if (main["selection"] == "in_sample").any():
        report.note(
            "Layers, cells and signs were chosen on the rows reported, and AUROC is folded about 0.5, as in the "
            "published protocol. Anchor AUROC is therefore optimistic. The permutation test allows for the search."
        )


def _result_tables(report: Section, everything: pd.DataFrame, models: pd.DataFrame) -> None:
    if everything["domain"].nunique() > 1:
        wide = models.assign(text=[estimate(row, "rho") for _, row in models.iterrows()])
        wide = wide.pivot_table(
            "text", ["model", "family", "size"], "readout", aggfunc="first", sort=False
        ).reset_index()
        headers = {"model": "model", "family": "family", "size": "billions"}
        headers |= {name: header.lower() for name, header in READOUTS.items() if name in wide}
        report.table(wide, "ρ with popularity, averaged over the domains.", headers)
    rows = _named(everything.sort_values(["model", "domain"], kind="stable"))
    layer = rows["layer"].astype("string").fillna("")
    detail = (rows["metric"] + rows["point"].map({"entity": " at the name"}).fillna("")).str.strip()
    rows["where"] = layer.where(detail == "", layer + ", " + detail)
    rows["test"] = ["" if pd.isna(p) else p_number(p) for p in rows["p_value"]]
    headers = {"where": "layer", "anchor_auroc": "anchor AUROC", "test": "p", "rho": "ρ", "n": "n", "trend": "trend"}
    caption = "Every readout. Anchor AUROC is popular against fabricated names, and p is its permutation test."
    report.table(rows, caption, PLACE | headers)
    checked = rows[rows["rho_sitelinks"].notna()]
    headers = {"rho": "ρ, popularity", "rho_sitelinks": "ρ, sitelinks", "sitelinks_n": "n"}
    report.table(checked, "The same scores against a second measure of popularity.", PLACE | headers, folded=True)


def _depth(report: Section, tables: Tables) -> None:
    report.heading("Where the signal lies")
    figures.layer_profiles(report, tables["gradation_layers"], tables["gradation"])
    headers = {"from_layer": "from layer", "to_layer": "to layer", "from_depth": "from depth", "to_depth": "to depth"}
    caption = "Depth bands: the span of layers that reach 90% of the best AUROC."
    report.table(_named(tables["gradation_bands"]), caption, PLACE | headers, folded=True)
    if "gradation_band_overlap" in tables:
        headers = {
            "model": "model",
            "readout": "readout",
            "domain_a": "domain",
            "domain_b": "with",
            "overlap": "overlap",
        }
        caption = "How far the domains' depth bands agree, as intersection over union."
        report.table(_named(tables["gradation_band_overlap"]), caption, headers, folded=True)


def _comparisons(report: Section, tables: Tables) -> None:
    if not {"gradation_families", "gradation_pairs"} & set(tables):
        return
    report.heading("Families and pairs")
    if (tests := tables.get("gradation_families")) is not None:
        for _, row in tests[tests["readout"] == "probe"].iterrows():
            report.finding(
                f"The families {row['families']} cannot be compared with the rest: one side has no model with a ρ."
                if pd.isna(row["gap"])
                else f"Probe ρ in the families {row['families']}, less that in the rest, is {estimate(row, 'gap')} "
                f"({row['n_chosen']} against {counted(row['n'] - row['n_chosen'], 'model')}; {p_value(row['p_value'])} "
                f"over models, {p_value(row['family_p_value'])} over whole families)."
            )
        headers = {
            "families": "families",
            "readout": "readout",
            "gap": "gap in ρ",
            "n": "models",
            "p_value": "p, models",
        }
        headers |= {"family_p_value": "p, families", "effect_size": "d", "partial_r": "r, given size"}
        caption = "The chosen families against the rest, one-sided. Related models are not independent samples."
        report.table(_named(tests), caption, headers)
    if (pairs := tables.get("gradation_pairs")) is not None:
        lifts = [
            f"{estimate(row, 'lift')} for {row['model']} over {row['control']} (n = {row['n']:,})"
            for _, row in pairs[(pairs["readout"] == "probe") & pairs["lift"].notna()].iterrows()
        ]
        if lifts:
            report.finding(f"Against an unadapted control, probe ρ changes by {listing(lifts)}.")
        headers = {"model": "model", "control": "control", "readout": "readout", "lift": "lift in ρ", "n": "n"}
        caption = "Adapted models against their controls, on the same entities. Their post-training may differ too."
        report.table(_named(pairs), caption, headers)


def _heads(report: Section, tables: Tables) -> None:
    summary = tables["gradation_head_summary"]
    report.heading("Attention heads")
    if summary["derived_conditions"].any():
        report.note("The table labels no entity as known, so its most popular entities stand in.")
    for _, row in summary.dropna(subset="rank_consistency").drop_duplicates("model").iterrows():
        report.text(
            f"{row['model']}: the domains rank the heads with a mean correlation of {number(row['rank_consistency'])}, "
            f"and {row['heads_in_every_top']} of {row['heads']} heads are in every domain's top {TOP}."
        )
    figures.head_maps(report, tables["gradation_heads"])
    headers = {
        "model": "model",
        "domain": "domain",
        "n": "n",
        "best_separation": "best head",
        "chance_floor": "by chance",
    }
    headers |= {"p_value": "p", "share_from_80": "share ≥ 0.8", "share_from_90": "share ≥ 0.9"}
    caption = "Folded AUROC of the heads, beside what the best head exceeds on shuffled labels one time in twenty."
    report.table(summary, caption, headers)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(readout=table["readout"].map(READOUTS))
