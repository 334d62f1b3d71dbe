"""An audit of an entity table: its counts, its faults, and how far spelling alone gives its labels away."""

import re
from collections.abc import Iterator, Mapping

import pandas as pd
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.report import Section
from familiar.analysis.report.words import counted, listing
from familiar.analysis.shortcuts import MAX_DOMAINS, MAX_PER_CLASS, MIN_PER_CLASS, measure_shortcuts, shortcut_finding
from familiar.harness.entities.names import Agreement, are_personal, bare, fold, near_matches

FAULTS = {
    "duplicate": "names repeated within a domain",
    "look_alike": "names that differ from another only in case or accents",
    "several_domains": "names that occur in several domains",
    "near_real": "fabricated names within two edits of a real one",
    "disagreement": "fabricated names whose given name and surname do not agree",
    "qualifier_imbalance": "domains where a qualifier tells real from fabricated",
    "answer_in_name": "names that contain their own gold answer",
}

Fault = tuple[str, str, str, str]
"""The fault's key in `FAULTS`, the domain, the entity, and a detail."""


def check_entities(
    table: pd.DataFrame, *, token_counts: Mapping[str, ArrayLike] | None = None, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """The tables `entity_counts`, `entity_faults` and `entity_shortcuts`.

    `token_counts` holds, for each tokenizer's name, the token count of every row.
    """
    table = table.reset_index(drop=True)
    table = table.assign(
        fabricated=table["kind"] == "fabricated",
        qualified=[bare(name) != name for name in table["entity"].tolist()],
    )
    counts = _counts(table)
    faults = [*_repeats(table), *_false_controls(table), *_imbalances(counts), *_answers_in_names(table)]
    return {
        "entity_counts": counts,
        "entity_faults": pd.DataFrame(faults, columns=["fault", "domain", "entity", "detail"], dtype=str),
        "entity_shortcuts": measure_shortcuts(table, token_counts or {}, Method.model_validate({"seed": seed})),
    }


def _counts(table: pd.DataFrame) -> pd.DataFrame:
    real = ~table["fabricated"]
    marks = {
        "real": real,
        "fabricated": ~real,
        "with_popularity": table["popularity"].notna(),
        "with_answers": table["answers"] != "",
        "real_qualified": real & table["qualified"],
        "fabricated_qualified": ~real & table["qualified"],
    }
    counts = pd.DataFrame(marks).groupby(table["domain"], sort=False).sum()
    popularity = table.groupby("domain", sort=False)["popularity"]
    return counts.assign(popularity_min=popularity.min(), popularity_max=popularity.max()).reset_index()


def _repeats(table: pd.DataFrame) -> Iterator[Fault]:
    twice = table[table.duplicated(["domain", "entity"], keep=False)]
    for (domain, name), rows in twice.groupby(["domain", "entity"], sort=False).size().items():
        yield "duplicate", domain, name, f"{rows} rows"
    distinct = table[["domain", "entity"]].drop_duplicates()
    first_spelling: dict[tuple[str, str], str] = {}
    domains: dict[str, list[str]] = {}
    for domain, name in zip(distinct["domain"].tolist(), distinct["entity"].tolist(), strict=True):
        if (first := first_spelling.setdefault((domain, fold(name)), name)) != name:
            yield "look_alike", domain, name, first
        domains.setdefault(name, []).append(domain)
    for name, (domain, *others) in domains.items():
        if others:
            yield "several_domains", domain, name, f"also in {listing(others)}"


def _false_controls(table: pd.DataFrame) -> Iterator[Fault]:
    real, fabricated = table[~table["fabricated"]], table[table["fabricated"]]
    if fabricated.empty:
        return
    near = near_matches(fabricated["entity"].tolist(), real["entity"].tolist())
    people = {
        domain: names for domain, names in real.groupby("domain")["entity"].agg(list).items() if are_personal(names)
    }
    agreement = Agreement(name for names in people.values() for name in names)
    for domain, name in zip(fabricated["domain"].tolist(), fabricated["entity"].tolist(), strict=True):
        if name in near:
            yield "near_real", domain, name, near[name]
        if domain in people and agreement.broken_by(name):
            yield "disagreement", domain, name, "the real names avoid this pair of endings"


def _imbalances(counts: pd.DataFrame) -> Iterator[Fault]:
    from scipy.stats import fisher_exact

    for row in counts.itertuples():
        sides = (row.real_qualified, row.real), (row.fabricated_qualified, row.fabricated)
        if fisher_exact([[qualified, total - qualified] for qualified, total in sides]).pvalue < 0.05:
            real, fabricated = (f"{qualified:,} of {total:,}" for qualified, total in sides)
            yield "qualifier_imbalance", row.domain, "", f"{real} real and {fabricated} fabricated names have one"


def _answers_in_names(table: pd.DataFrame) -> Iterator[Fault]:
    rows = table.loc[table["answers"] != "", ["domain", "entity", "answers"]]
    words = {
        answers: [(_words(gold), gold) for gold in answers.split("|")] for answers in set(rows["answers"].tolist())
    }
    for domain, name, answers in rows.to_numpy().tolist():
        text = _words(name)
        if leaked := [gold for phrase, gold in words[answers] if phrase.strip() and phrase in text]:
            yield "answer_in_name", domain, name, leaked[0]


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", fold(text))) + " "


def section(tables: Mapping[str, pd.DataFrame]) -> Section:
    counts, faults, shortcuts = (tables[f"entity_{name}"] for name in ("counts", "faults", "shortcuts"))
    page = Section("Entities", "What the table holds, and how far a name gives away that it is fabricated.")
    real, fabricated = counts["real"].sum(), counts["fabricated"].sum()
    tally = [f"{FAULTS[fault]} ({count:,})" for fault, count in faults["fault"].value_counts().items()]
    page.finding(
        f"The table has {real:,} real and {fabricated:,} fabricated entities in {counted(len(counts), 'domain')}. "
        + (f"The audit found {listing(tally)}." if tally else "The audit found no repeated or faulty names.")
    )
    for contrast, rows in shortcuts.dropna(subset="auroc").groupby("contrast", sort=False):
        page.finding(shortcut_finding(rows, "real" if contrast == "real" else "the best-known real"))
    if shortcuts.empty:
        page.note(f"Shortcuts were not measured: that needs {MIN_PER_CLASS} real and {MIN_PER_CLASS} fabricated names.")
    elif len(counts) > MAX_DOMAINS:
        page.note(f"Shortcuts are measured on all domains together, and on each of the {MAX_DOMAINS} largest.")
    page.table(counts, "Entities by domain. A qualified name ends in a remark such as “(footballer)”.", digits=0)
    page.table(
        shortcuts,
        "AUROC of each feature for fabricated names against all real ones, and against the known ones (deciles 7–9) "
        f"that probes are trained on, with at most {MAX_PER_CLASS:,} a side. At 0.5 a feature says nothing. "
        "The n-gram model is cross-validated, so its intervals are somewhat too narrow; its p-value comes from "
        "refitting on shuffled labels.",
    )
    page.table(faults, "Faults, one per row.")
    return page
