"""The gating section of the report."""

from collections.abc import Mapping

import pandas as pd

from familiar.analysis.gating import figures
from familiar.analysis.gating.decisions import OUTCOMES
from familiar.analysis.gating.figures import TARGETS
from familiar.analysis.gating.shortcuts import MATCHED
from familiar.analysis.report import Section, counted, estimate, listing, number, percent
from familiar.harness.gate.calibration import rounded_up

Tables = Mapping[str, pd.DataFrame]

MODELS_IN_FINDINGS = 4
_HEADLINE_ORDER = ("incorrect_all", "incorrect", "fabricated")


def section(tables: Tables) -> Section:
    gating = tables["gating"]
    refusals = "A refusal is neither right nor wrong."
    if (gating["target"] == "incorrect_answered").any():
        refusals = "Refusals count towards these labels. The threshold and one further target set them aside."
    page = Section(
        "Gating",
        "Can a detector tell when the model should abstain? Gates that read only the prompt are compared with gates "
        f"that read an answer, on held-out entities. {refusals}",
    )
    estimated = gating[gating["auroc"].notna()]
    _add_findings(page, estimated, tables)
    _add_caveats(page, gating)
    if len(estimated):
        headline = _headline_targets(estimated)
        _add_comparison(page, estimated, headline, tables)
        _add_calibration(page, headline, tables)
    if "gating_threshold" in tables:
        _add_threshold(page, tables["gating_threshold"], tables["gating_coverage"])
    else:
        page.note("There is no threshold: it needs a probe, and held-out rows with a label for its target.")
    _add_controls(page, tables)
    return page


def _headline_targets(estimated: pd.DataFrame) -> pd.DataFrame:
    """For each model, the target that the figures show: errors where they can be told, else fabricated names."""
    pairs = estimated.loc[estimated["target"].isin(_HEADLINE_ORDER), ["model", "target"]]
    return pairs.sort_values("target", key=lambda names: names.map(_HEADLINE_ORDER.index)).drop_duplicates("model")


def _add_findings(page: Section, estimated: pd.DataFrame, tables: Tables) -> None:
    if estimated.empty:
        page.finding("The gates cannot be compared: no target has enough rows of both classes.")
    for model, rows in list(estimated.groupby("model", sort=False))[:MODELS_IN_FINDINGS]:
        for target in dict.fromkeys(["fabricated", *_headline_targets(rows)["target"]]):
            gates = rows[rows["target"] == target].set_index("gate")
            if gates.empty:
                continue
            best = str(gates["auroc"].idxmax())
            shown = [gate for gate in ("probe", "ngram") if gate in gates.index]
            parts = [f"{gate} {estimate(gates.loc[gate], 'auroc')}" for gate in shown]
            parts += [] if best in shown else [f"the best gate, {best}, {estimate(gates.loc[best], 'auroc')}"]
            page.finding(f"{model}, {TARGETS[target]} (n = {gates['n'].iloc[0]:,}), AUROC: {'; '.join(parts)}.")
    if (further := estimated["model"].nunique() - MODELS_IN_FINDINGS) > 0:
        page.finding(f"The tables give {counted(further, 'further model')}.")
    if "gating_threshold" in tables:
        for _, rule in tables["gating_threshold"].query("chosen").head(MODELS_IN_FINDINGS).iterrows():
            page.finding(_guarantee(rule))


def _guarantee(rule: pd.Series) -> str:
    bound = percent(rounded_up(rule["guaranteed_error"]), 1)
    promise = (
        f"lets through {rule['answered']:,} of {rule['n']:,} labelled names, and with {100 * rule['confidence']:g}% "
        f"confidence at most {bound} of the names it lets through are {OUTCOMES[rule['target']]}"
    )
    if rule["achieved"]:
        return f"{rule['model']}: the probe's threshold {promise}."
    return (
        f"{rule['model']}: no threshold guarantees an error of {100 * rule['max_error']:g}%. The safest one {promise}."
    )


def _add_caveats(page: Section, gating: pd.DataFrame) -> None:
    for (model, target), rows in gating.groupby(["model", "target"], sort=False):
        place = f"{model}, {TARGETS[str(target)]}"
        for note, gates in rows[rows["note"] != ""].groupby("note", sort=False)["gate"]:
            page.note(
                f"{place}: {'not estimated' if len(gates) == len(rows) else f'without {listing(gates)}'}, as {note}."
            )
        failing = rows[(rows["note"] == "") & (rows["missing"] > 0)]
        if len(failing):
            counts = listing(f"{row.gate} has no score for {row.missing:,}" for row in failing.itertuples())
            page.note(
                f"{place}: {counts} of {rows['labelled'].iloc[0]:,} labelled rows. Every gate is measured on the same "
                f"{rows['n'].iloc[0]:,} that remain, which may be the easier ones."
            )


def _add_comparison(page: Section, estimated: pd.DataFrame, headline: pd.DataFrame, tables: Tables) -> None:
    gates = list(estimated["gate"].unique())
    figures.draw_aurocs(page, estimated)
    if trained := [gate for gate in ("eigentrack", "mind", "ngram_cv") if gate in gates]:
        page.note(
            f"The scores of {listing(trained)} are cross-validated among these rows. Their intervals leave out the "
            "variation between fits, so they are somewhat too narrow."
        )
    figures.draw_risk_coverage(page, tables["gating_curves"].merge(headline), gates)
    columns = {"model": "model", "target": "target", "gate": "gate", "n": "n", "missing": "missing", "auroc": "AUROC"}
    columns |= {"aurc": "AURC", "error_at_50": "error at 50%", "error_at_80": "error at 80%", "base_error": "no gate"}
    page.table(estimated, "Every gate and target. A lower AURC is better.", columns, digits=3)
    if estimated["model"].nunique() > 1:
        macro = estimated.groupby(["target", "gate"], sort=False)["aurc"].agg(models="size", macro_aurc="mean")
        page.table(macro.reset_index(), "AURC averaged over models.", digits=3)
    page.table(
        tables["gating_pairs"],
        "Differences in AUROC on shared resamples, not corrected for their number or for picking the best.",
        ["model", "target", "comparison", "gate", "other", "n", "difference", "significant"],
        digits=3,
        folded=True,
    )
    page.heading("Cost")
    costs = tables["gating_cost"].merge(tables["gating_seconds"])
    figures.draw_costs(page, estimated.merge(headline).merge(costs, on=["model", "gate"]), gates)
    page.table(costs.drop(columns="prompt"), "Cost for one query.", digits=3, folded=True)


def _add_calibration(page: Section, headline: pd.DataFrame, tables: Tables) -> None:
    if (reliability := tables["gating_reliability"].merge(headline)).empty:
        return
    page.heading("Calibration")
    figures.draw_reliability(page, reliability)
    page.table(
        tables["gating_calibration"],
        "Expected calibration error of the probe. A constant scores 0 by construction, so a low value shows that "
        "calibration is possible, not that the gate ranks well.",
        {"model": "model", "target": "target", "form": "probability", "n": "n", "ece": "ECE"},
        digits=3,
    )


def _add_threshold(page: Section, candidates: pd.DataFrame, coverage: pd.DataFrame) -> None:
    page.heading("The threshold")
    for _, rule in candidates.query("chosen").iterrows():
        page.text(f"{_guarantee(rule)} This holds for {rule['population']}.")
    if coverage["decile"].notna().any():
        figures.draw_coverage(page, coverage[coverage["model"].isin(coverage.dropna(subset="decile")["model"])])
    by_kind = coverage[coverage["decile"].isna()]
    page.table(by_kind, "The share let through, by domain.", ["model", "domain", "kind", "n", "coverage"])
    page.table(
        candidates,
        "Every candidate threshold. The bounds hold all at once, so a gate can be exported with any of them.",
        ["model", "target", "answered", "n", "errors", "guaranteed_error", "chosen"],
        digits=3,
        folded=True,
    )


def _add_controls(page: Section, tables: Tables) -> None:
    page.heading("Controls")
    validity = tables["gating_validity"]
    columns = {"model": "model", "n": "n", "p_value": "p", "base_auroc": "AUROC without", "full_auroc": "AUROC with"}
    columns |= {"probe_aurc": "AURC, probe", "popularity_aurc": "AURC, popularity"}
    caption = "Does the probe predict wrong answers beyond popularity and domain? A likelihood-ratio test."
    page.table(validity[validity["note"] == ""], caption, columns)
    for note, models in validity[validity["note"] != ""].groupby("note")["model"]:
        page.note(f"What the probe adds to popularity is not tested for {listing(models)}: {note}.")
    refusals = tables["gating_refusals"]
    if refusals["refusals"].any():
        page.table(
            refusals, "Who refuses what.", ["model", "domain", "kind", "n", "answers", "refusals", "refusal_rate"]
        )
    else:
        page.text("No answer was a refusal.")
    tokenizer = tables["gating_tokenizer"]
    low, high = map(number, MATCHED)
    if len(failed := tokenizer[~tokenizer["matched"].fillna(True)]):
        page.note(
            f"Token counts give fabricated names away for {listing(failed['model'].unique())}: their "
            f"AUROC is outside {low} to {high}. A gate may be reading length there."
        )
    else:
        page.text(f"Token counts do not give fabricated names away: every AUROC lies between {low} and {high}.")
    page.table(tokenizer.drop(columns="prompt"), "AUROC of token counts for fabricated names.", folded=True)
    page.table(
        tables["gating_lexical"].drop(columns="prompt"), "What lengths alone achieve on the held-out rows.", folded=True
    )
    page.table(tables["gating_probe"].drop(columns="prompt"), "The probe's layer and training rows.", folded=True)
