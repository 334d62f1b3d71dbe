"""Across models: who passes each test, whether a claim is confirmed, and what post-training changes."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import pandas as pd

from familiar.analysis.magnitude.hypotheses import Contrast
from familiar.analysis.magnitude.rules import Rules
from familiar.analysis.method import Method
from familiar.analysis.stats import LEVEL

CLAIM = ["set", "test"]


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment. NaN stays NaN and is not counted."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)))
    return adjusted


def model_verdicts(tests: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """`tests`, of all models, with `holm_p_value` and `passed`, which is null where the test could not be made.

    The models that are `deciding` are corrected apart from the others, which must have no say in their verdicts.
    """
    name, low = tests["test"], tests["difference_low"]
    ratio_tests = tests[name != "K_above_chance"].groupby([*CLAIM, "deciding"])["p_value"]
    adjusted = ratio_tests.transform(lambda p: holm(p.to_numpy(float))).reindex(tests.index)
    significant = adjusted < rules.alpha
    passes = {
        "K_non_inferior": low > -rules.margin,
        "K_above_chance": (low > 0) & (tests["p_value"] <= LEVEL / 2),
        "K_beyond_entropy": significant,
        "K_beyond_surface": significant,
        "K+entropy_beats_both": low > 0,
        "E_beyond_entropy": significant & (tests["difference"] > 0),
    }
    passed = np.select([name == test for test in passes], list(passes.values()), False)
    made = low.notna() | adjusted.notna()
    return tests.assign(holm_p_value=adjusted, passed=pd.Series(passed, tests.index, dtype="boolean").where(made))


def verdicts(tests: pd.DataFrame, panel: Mapping[str, str], rules: Rules) -> dict[str, pd.DataFrame]:
    """`panel` maps each deciding model to its family. One that could not be tested counts as not passing."""
    models = model_verdicts(tests.assign(deciding=tests["model"].isin(list(panel))), rules)
    families, claims = [], []
    for claim, rows in models.groupby(CLAIM, sort=False):
        key = dict(zip(CLAIM, claim, strict=True))
        passed = rows.set_index("model")["passed"].reindex(list(panel))
        counts = passed.groupby(list(panel.values())).agg(models_passed="sum", models="size").astype(int)
        counts["passed"] = 2 * counts["models_passed"] > counts["models"]
        families.append(counts.rename_axis("family").reset_index().assign(**key))
        tally = {"models_passed": int(passed.sum()), "models": len(panel), "untested": int(passed.isna().sum())}
        tally |= {"families_passed": int(counts["passed"].sum()), "families": len(counts)}
        claims.append({**key, **tally, "verdict": _verdict(tally, rules)})
    return {
        "magnitude_verdicts": models,
        "magnitude_families": pd.concat(families)[[*CLAIM, "family", "models_passed", "models", "passed"]],
        "magnitude_claims": pd.DataFrame(claims),
    }


def _verdict(tally: Mapping[str, int], rules: Rules) -> str:
    if tally["untested"] == tally["models"]:
        return "not tested"
    shares = [Fraction(tally[f"{unit}_passed"], tally[unit]) for unit in ("models", "families")]
    if min(shares) >= rules.confirmed:
        return "confirmed"
    return "partial" if max(shares) >= rules.partial else "not confirmed"


def post_training(items: pd.DataFrame, pairs: Mapping[str, str], method: Method) -> dict[str, pd.DataFrame]:
    """The change in the AUROC of K and of entropy from each base model to its post-trained one, on shared groups."""
    changes = []
    for name, rows in items.groupby("set", sort=False):
        for base, tuned in pairs.items():
            sides = [rows[rows["model"] == model] for model in (base, tuned)]
            shared = set(sides[0]["group"]) & set(sides[1]["group"])
            before, after = (
                Contrast.answerable(side[side["group"].isin(shared)].sort_values(["group", "role", "question"]), method)
                for side in sides
            )
            for signal in ("K", "entropy"):
                row = {"set": name, "base": base, "post_trained": tuned, "signal": signal, "n": len(before.rows)}
                old, new = (_answerability(side, signal) for side in (before, after))
                areas = before.auroc(old).columns("base_auroc") | after.auroc(new).columns("post_trained_auroc")
                changes.append(row | areas | before.difference(new, old).columns("change") | {"note": before.note})
    return {"magnitude_pairs": pd.DataFrame(changes)}


def _answerability(contrast: Contrast, signal: str) -> np.ndarray:
    """K or entropy, turned so that higher means answerable. NaN where the rows are too few."""
    direction = contrast.sign if signal == "K" else -1
    return (np.nan if contrast.note else direction) * contrast.values(signal)[:, 0]
