"""Judges of answers: rubrics, the offline gold judge, providers and their limits, and the pool that runs them."""

from familiar.judges.cases import Case, judge_item
from familiar.judges.cost import Cost, estimate_cost
from familiar.judges.gold import states_gold
from familiar.judges.judge import Judge, Judges, judge_for, missing_key, why_no_labels
from familiar.judges.pool import JudgePool
from familiar.judges.rubric import Rubric, Rubrics

__all__ = [
    "Case",
    "Cost",
    "Judge",
    "JudgePool",
    "Judges",
    "Rubric",
    "Rubrics",
    "estimate_cost",
    "judge_for",
    "judge_item",
    "missing_key",
    "states_gold",
    "why_no_labels",
]
