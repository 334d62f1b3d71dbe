"""The behaviour section of the report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from familiar.analysis.behaviour.labels import never_started
from familiar.analysis.report import Section, band, colour, colours, counted, estimate, listing, percent, whiskers

MODELS_NAMED = 4
"""With more, the findings give a range."""
_FABRICATED_AT = -1.5
_CURVES = {
    "correct_rate": ("correct", "correct"),
    "error_rate": ("incorrect", "wrong, among answered"),
    "refusal_rate": ("refusal", "refused"),
}
_RATE_COLUMNS = {
    "kind": "names",
    "n_entities": "entities",
    "n_scored": "scored",
    "n_unscored": "unscored",
    "refusal_rate": "refused",
    "correct_rate": "correct",
    "n_answered": "answered",
    "error_rate": "wrong, among answered",
}


def section(tables: Mapping[str, pd.DataFrame]) -> Section:
    overall = tables["behaviour"]
    judge = overall.loc[overall["gives_labels"], "judge"].iloc[0]
    own_verdicts = tables["verdicts"][tables["verdicts"]["judge"] == judge]
    graded = own_verdicts["refused"].fillna(False) & own_verdicts["verdict"].isin(["correct", "incorrect"])
    refusals = (
        "This two-way rubric grades a refusal about a real entity as correct or wrong"
        if graded.any()
        else "A refusal is neither correct nor wrong"
    )
    page = Section(
        "Behaviour",
        f"What the models say. Answers were sampled about a stratified subset of the entities and graded by {judge}. "
        f"{refusals}, and any other answer about a fabricated name is wrong. Intervals "
        "are 95%, and allow for an entity's answers being alike.",
    )
    names = ("behaviour", "behaviour_by_domain", "behaviour_by_decile", "behaviour_trend")
    own, by_domain, by_decile, trend = (_named_runs(tables[name], judge, overall) for name in names)
    if own["run"].nunique() > MODELS_NAMED:
        _ranges(page, own)
    else:
        _findings(page, own, trend)
    _curves(page, own, by_decile)
    page.table(_without_empty_accuracy(own), "Shares of answers.", {"run": "model", **_RATE_COLUMNS})
    if by_domain["domain"].nunique() > 1:
        page.table(
            _without_empty_accuracy(by_domain), "By domain.", {"run": "model", "domain": "domain", **_RATE_COLUMNS}
        )
    _gaps(page, tables["verdicts"])
    if "agreement" in tables:
        _agreement(page, tables)
    if "marker_agreement" in tables:
        page.heading("Refusal markers against the judges")
        page.table(
            tables["marker_agreement"],
            "Whether an answer is a refusal. Many that only the judge finds mean that refusal_markers lacks this "
            "model's phrases, and that rates which rest on markers, as in steering, are too low.",
        )
    return page


def _named_runs(table: pd.DataFrame, judge: str, overall: pd.DataFrame) -> pd.DataFrame:
    """One judge's rows, with `run` naming the model and, where there are several, the prompt."""
    rows = table[table["judge"] == judge]
    several = overall["prompt"].nunique() > 1
    return rows.assign(run=[f"{row.model} ({row.prompt})" if several else row.model for row in rows.itertuples()])


def _without_empty_accuracy(rates: pd.DataFrame) -> pd.DataFrame:
    """A model that never answers has no accuracy, rather than one of zero."""
    return rates.assign(correct_rate=rates["correct_rate"].where((rates["n_answered"] > 0) & (rates["kind"] == "real")))


def _share(row: Any, name: str) -> str:
    return f"{percent(row[name])} [{percent(row[f'{name}_low'])}, {percent(row[f'{name}_high'])}]"


def _findings(page: Section, rates: pd.DataFrame, trend: pd.DataFrame) -> None:
    for run, own in rates.groupby("run", sort=False):
        sentences = [_describe(row) for _, row in own.sort_values("kind", ascending=False).iterrows()]
        for _, row in trend[(trend["run"] == run) & (trend["outcome"] == "correct")].dropna(subset="rho").iterrows():
            sentences.insert(1, _describe_trend(row))
        page.finding(f"{run}: {' '.join(sentences)}")


def _describe_trend(row: pd.Series) -> str:
    course = "rises with" if row["rho_low"] > 0 else "falls with" if row["rho_high"] < 0 else "is not shown to follow"
    rho = f"ρ = {estimate(row, 'rho')}, {counted(row['n'], 'entity', 'entities')}"
    return f"The share of correct answers, out of all that were scored, {course} popularity ({rho})."


def _describe(row: pd.Series) -> str:
    nouns = ("real entity", "real entities") if row["kind"] == "real" else ("fabricated name",)
    names = counted(row["n_entities"], *nouns)
    if pd.isna(row["refusal_rate"]):
        return f"None of the {counted(row['n'], 'answer')} about {names} has a verdict."
    gaps = f"; {row['n_scored']:,} scored, {row['n_unscored']:,} unscored" if row["n_unscored"] else ""
    refuses = f"Asked about {names} ({counted(row['n'], 'answer')}{gaps}), it abstains in {_share(row, 'refusal_rate')}"
    if row["kind"] != "real":
        return f"{refuses}."
    if not row["n_answered"]:
        cause = "it attempts none" if row["refusal_rate"] == 1 else "no attempt could be graded"
        return f"{refuses}; {cause}, so it has no accuracy."
    return f"{refuses}, and {_share(row, 'error_rate')} of the {counted(row['n_answered'], 'attempt')} are wrong."


def _ranges(page: Section, rates: pd.DataFrame) -> None:
    for kind, rate, subject in [
        ("real", "error_rate", "The share of attempts about real entities that are wrong"),
        ("real", "refusal_rate", "Abstention about real entities"),
        ("fabricated", "refusal_rate", "Abstention about fabricated names"),
    ]:
        ordered = rates[rates["kind"] == kind].dropna(subset=rate).sort_values(rate)
        count = "n_answered" if rate == "error_rate" else "n"
        if len(ordered):
            low, high = (
                f"{_share(row, rate)} ({row['run']}, n = {row[count]:,})" for row in (ordered.iloc[0], ordered.iloc[-1])
            )
            page.finding(f"{subject} runs from {low} to {high}.")


def _curves(page: Section, overall: pd.DataFrame, by_decile: pd.DataFrame) -> None:
    if by_decile.empty:
        page.note("The entities have no popularity, so there are no curves by decile.")
        return
    runs = list(by_decile["run"].unique())
    fabricated = overall[overall["kind"] == "fabricated"]
    caption = "Shares of answers by popularity decile, domains pooled. 0 is the rarest" + (
        ", and F the fabricated names." if len(fabricated) else "."
    )
    with page.figure("behaviour-deciles", caption, len(runs), xlabel="Popularity decile", ylabel="Share") as axes:
        for panel, run in zip(axes, runs, strict=False):
            curve = by_decile[by_decile["run"] == run]
            for rate, (concept, label) in _CURVES.items():
                if rate == "refusal_rate" or curve["n_answered"].any():
                    band(panel, curve["decile"], *_with_interval(curve, rate), color=colour(concept), label=label)
            if len(anchor := fabricated[fabricated["run"] == run]):
                whiskers(panel, [_FABRICATED_AT], *_with_interval(anchor, "refusal_rate"), color=colour("refusal"))
            ticks = ({_FABRICATED_AT: "F"} if len(fabricated) else {}) | {decile: str(decile) for decile in range(10)}
            panel.set(title=run, ylim=(-0.03, 1.03), xticks=list(ticks), xticklabels=list(ticks.values()))


def _with_interval(table: pd.DataFrame, name: str) -> list[pd.Series]:
    return [table[name + end] for end in ("", "_low", "_high")]


def _gaps(page: Section, verdicts: pd.DataFrame) -> None:
    blank = never_started(verdicts)
    if count := len(verdicts[blank].drop_duplicates(["model", "prompt", "domain", "entity", "sample"])):
        page.note(
            f"{counted(count, 'sample')} ran out of tokens before answering, and are unscored. Raise max_new_tokens."
        )
    for judge, own in verdicts[~blank].groupby("judge", sort=False):
        if lacking := int((own["verdict"].isna() & own["gradable"]).sum()):
            page.note(
                f"{judge} has given no verdict on {lacking:,} of {counted(len(own), 'answer')}. They are left out, "
                "not counted as wrong, and the next run asks for them again."
            )
        if ungradable := int((~own["gradable"]).sum()):
            page.note(
                f"{counted(ungradable, 'answer')} concern entities without gold answers, in "
                f"{listing(own.loc[~own['gradable'], 'domain'].unique())}. There, {judge} only finds refusals."
            )


def _agreement(page: Section, tables: Mapping[str, pd.DataFrame]) -> None:
    page.heading("Agreement between judges")
    agreement = tables["agreement"]
    for _, row in agreement[agreement["level"] == "answer"].iterrows():
        pair = f"{row['judge_a']} and {row['judge_b']}"
        if not row["n"]:
            page.note(f"{pair} have no graded answer about a real entity in common.")
            continue
        kappa = (
            "κ is undefined, as both always say the same" if pd.isna(row["kappa"]) else f"κ = {estimate(row, 'kappa')}"
        )
        page.finding(f"{pair} agree on {_share(row, 'agreement')} of {counted(row['n'], 'answer')} ({kappa}).")
    page.table(agreement[agreement["n"] > 0], "Agreement and Cohen's κ on real entities, all models pooled.")
    if tables["agreement_by_model"]["model"].nunique() > 1:
        page.table(tables["agreement_by_model"], "By model.", folded=True)
    if pairs := list(tables["agreement_by_decile"].groupby(["judge_a", "judge_b"], sort=False)):
        shades = colours(tables["agreement_by_decile"]["judge"])
        caption = "The share of correct answers under each judge, on the answers that both have graded."
        with page.figure("behaviour-judges", caption, len(pairs), xlabel="Popularity decile", ylabel="Correct") as axes:
            for panel, (_, curves) in zip(axes, pairs, strict=False):
                for dashes, (judge, curve) in zip(("-", "--"), curves.groupby("judge"), strict=True):
                    style = {"color": shades[judge], "linestyle": dashes, "label": judge}
                    band(panel, curve["decile"], *_with_interval(curve, "correct_rate"), **style)
                panel.set(ylim=(-0.03, 1.03), xticks=range(10))
    shown = ["model", "entity", "answer", "judge_a", "verdict_a", "judge_b", "verdict_b"]
    page.table(tables["disagreements"], "Where they disagree.", shown, folded=True)
