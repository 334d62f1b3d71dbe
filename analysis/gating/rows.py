"""Which rows train the gates, and what the gates are asked to predict on the others."""

import pandas as pd

from familiar.analysis.behaviour.rates import clustered_rate, entity_ids

FAMILIAR_FROM_DECILE = 7
ALL = "all"
"""Stands for every domain in a result table."""


def anchors(entities: pd.DataFrame, from_decile: int = FAMILIAR_FROM_DECILE) -> pd.DataFrame:
    """The fabricated rows and the familiar ones, with a `fabricated` column.

    In each domain the familiar rows are the top deciles; without deciles, those labelled known; else all real ones.
    """
    fabricated = entities["kind"] == "fabricated"
    familiar = ~fabricated
    for candidates in (entities["condition"] == "known", entities["decile"] >= from_decile):
        familiar = candidates.where(candidates.groupby(entities["domain"]).transform("any"), familiar)
    return entities.assign(fabricated=fabricated)[fabricated | familiar]


def training_rows(
    entities: pd.DataFrame, evaluation: pd.DataFrame, from_decile: int = FAMILIAR_FROM_DECILE
) -> pd.DataFrame:
    """The anchors whose name is not evaluated in any domain."""
    rows = anchors(entities, from_decile)
    return rows[~rows["entity"].isin(evaluation["entity"])]


def targets(evaluation: pd.DataFrame, labels: pd.DataFrame, *, refusals_count: bool) -> pd.DataFrame:
    """A nullable boolean column for each target, null where a row is no part of it or has no label.

    Where `refusals_count` towards the `incorrect` label, `incorrect_answered` sets them aside.
    """
    fabricated = (evaluation["kind"] == "fabricated").to_numpy()
    incorrect = labels["incorrect"].reset_index(drop=True)
    # Where no real name of a domain is graded, its invented names alone would make every answer there look wrong.
    graded = (incorrect.notna() & ~fabricated).groupby(evaluation["domain"].to_numpy()).transform("any")
    incorrect = incorrect.where(graded)
    columns = {"fabricated": fabricated, "incorrect": incorrect.mask(fabricated), "incorrect_all": incorrect}
    if refusals_count:
        columns["incorrect_answered"] = labels["incorrect_answered"].reset_index(drop=True).mask(fabricated)
    return pd.DataFrame(columns).astype("boolean")


def refusal_rates(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The share of answers that are refusals, by kind, in each domain and in all."""
    known = verdicts[verdicts["refused"].notna()]
    scopes = [(ALL, known), *(known.groupby("domain") if known["domain"].nunique() > 1 else ())]
    table = []
    for domain, scope in scopes:
        for kind in ("real", "fabricated"):
            answers = scope[scope["kind"] == kind]
            refused, entity = answers["refused"].to_numpy(bool), entity_ids(answers)
            rate = clustered_rate(refused, entity)
            counts = {"n": len(set(entity)), "answers": len(answers), "refusals": int(refused.sum())}
            table.append({"domain": domain, "kind": kind, **counts, **rate.columns("refusal_rate")})
    return pd.DataFrame(table)
