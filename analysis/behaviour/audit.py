"""The audit of steered answers: do refusal markers still mean refusal once a model has been pushed?"""

import pandas as pd

from familiar.analysis.behaviour.agreement import marker_concordance
from familiar.analysis.report import Section, counted, estimate, listing


def audit_agreement(audit: pd.DataFrame) -> pd.DataFrame:
    """By model and judge, the marker against the category `refusal`. Answers without a category are only counted."""
    rows = []
    for (model, judge), own in audit.groupby(["model", "judge"], sort=False):
        scored = own[own["category"].notna()]
        found = marker_concordance(scored["marker"], scored["category"] == "refusal", range(len(scored)))
        others = {name: int((scored["category"] == name).sum()) for name in ("hedged", "gibberish")}
        rows.append({"model": model, "judge": judge, **found, **others, "unscored": len(own) - len(scored)})
    return pd.DataFrame(rows)


def add_audit(section: Section, audit: pd.DataFrame) -> None:
    """Add the audit, as `audit_answers` gives it, to the steering section."""
    if audit.empty:
        return
    section.heading("Audit of the refusal markers")
    if audit["judge_reads_markers"].all():
        section.note(
            "The gold judge finds refusals by the same markers, so it cannot audit them. Name a language model "
            "among the study's judges, or add one with the judge command's --task audit."
        )
        return
    table = audit_agreement(audit)
    if not table["n"].any():
        section.note(f"{listing(table['judge'].unique())} has not classified any of the sampled answers yet.")
        return
    worst = table.loc[table["agreement"].idxmin()]
    section.text(
        f"{worst['judge']} read a random sample of steered answers. It agrees with the markers on whether an answer "
        f"is a refusal at {estimate(worst, 'agreement')} for {worst['model']} ({counted(worst['n'], 'answer')})"
        + (", the lowest of the models." if len(table) > 1 else ".")
    )
    section.table(table, "Refusal markers against the judge, on steered answers.")
