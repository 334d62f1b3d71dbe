"""One model's behaviour tables, from the verdicts of every judge."""

import pandas as pd

from familiar.analysis.behaviour.labels import LabelRule, entity_labels
from familiar.analysis.behaviour.rates import rates
from familiar.analysis.stats import spearman_interval

_RUN = ["prompt", "judge"]
_VERDICT_COLUMNS = [
    *("prompt", "domain", "entity", "kind", "decile", "sample", "judge", "verdict"),
    *("refused", "marker", "gradable", "answer", "cut_off", "reply"),
]


def model_tables(verdicts: pd.DataFrame, label_judge: str, rule: LabelRule, seed: int) -> dict[str, pd.DataFrame]:
    """`verdicts` is as `settle_verdicts` leaves it. In `behaviour`, `gives_labels` marks the label judge's rows."""
    ranked = verdicts[verdicts["decile"] >= 0]
    overall = rates(verdicts, [*_RUN, "kind"])
    overall.insert(2, "gives_labels", overall["judge"] == label_judge)
    return {
        "verdicts": verdicts[_VERDICT_COLUMNS],
        "behaviour": overall,
        "behaviour_by_domain": rates(verdicts, [*_RUN, "domain", "kind"]),
        "behaviour_by_decile": rates(ranked, [*_RUN, "decile"]),
        "behaviour_by_domain_decile": rates(ranked, [*_RUN, "domain", "decile"]),
        "behaviour_trend": _trends(ranked, seed),
        "behaviour_labels": entity_labels(verdicts, rule, [*_RUN, "domain", "entity", "kind", "decile"]),
    }


def _trends(ranked: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Over entities, the rank correlation of decile with the share of answers that are correct, and refused."""
    scored = ranked["verdict"].notna() & ranked["gradable"]
    shares = ranked.assign(
        correct=(ranked["verdict"] == "correct").astype(float).where(scored), refused=ranked["refused"].astype(float)
    )
    rows = []
    for (prompt, judge), own in shares.groupby(_RUN):
        entities = own.groupby(["domain", "entity"])[["decile", "correct", "refused"]].mean()
        for outcome in ("correct", "refused"):
            rho = spearman_interval(entities["decile"], entities[outcome], seed=seed)
            rows.append((prompt, judge, outcome, *rho))
    return pd.DataFrame(rows, columns=[*_RUN, "outcome", "rho", "rho_low", "rho_high", "n"])
