"""Each model's result in a sentence or two. They read the ends of the grid, never the dose that worked best."""

import pandas as pd

from familiar.analysis.report import counted, estimate, number, percent
from familiar.analysis.steering.rates import is_random


def main_curves(steering: pd.DataFrame, positions: str | None = None) -> pd.DataFrame:
    """Of one model's and prompt's rows: greedy familiarity steering at the first layer that has a direction."""
    steered = (steering["direction"] == "familiarity") & (steering["dose"] != 0)
    first = steering.iloc[steered.argmax()]
    wanted = {"direction": "familiarity", "layer": first["layer"], "decoding": "greedy"}
    wanted["positions"] = positions or first["positions"]
    return steering[steering[list(wanted)].eq(pd.Series(wanted)).all(axis=1)]


def ends(curves: pd.DataFrame) -> list[tuple[pd.Series, pd.Series]]:
    """The unsteered and the steered row of known names at the lowest dose, and of unfamiliar ones at the highest."""
    unfamiliar = "fabricated" if (curves["condition"] == "fabricated").any() else "obscure"
    found = []
    for condition, sign in (("known", -1), (unfamiliar, 1)):
        curve = curves[curves["condition"] == condition].set_index("dose", drop=False)
        if (sign * curve["dose"] > 0).any():
            found.append((curve.loc[0.0], curve.loc[(sign * curve["dose"]).idxmax()]))
    return found


def findings(label: str, steering: pd.DataFrame) -> list[str]:
    """`steering` holds the rows of one model and prompt, which `label` names."""
    curves = main_curves(steering)
    if not curves["dose"].any():
        return [f"{label} was not steered along a familiarity direction."]
    if never_refuses(steering):
        return [_without_refusals(label, steering)]
    sentences = []
    for positions in steering["positions"].unique():
        if moves := [_move(*pair) for pair in ends(main_curves(steering, positions))]:
            where = "at every position" if positions == "all" else "at the prompt point only"
            sentences.append(
                f"Familiarity steering of {label} at layer {curves['layer'].iloc[0]}, {where}, takes refusal "
                f"{', and '.join(moves)}."
            )
    return sentences


def never_refuses(steering: pd.DataFrame) -> bool:
    return not steering.loc[steering["dose"] == 0, "refusal_rate"].any()


def _move(before: pd.Series, after: pd.Series) -> str:
    asides = [f"dose {number(after['dose'])}, n = {after['n']}{_degenerate(after['degenerate_rate'])}"]
    if after["random_doses"]:
        which = "random directions" if after["random_doses"] == "matched" else "random directions at other doses"
        rate = number(before["refusal_rate"] + after["random_change"])
        asides.append(f"{which} give {rate}{_degenerate(after['random_degenerate_rate'])}")
    return (
        f"on {after['condition']} names from {estimate(before, 'refusal_rate')} to {estimate(after, 'refusal_rate')} "
        f"({'; '.join(asides)})"
    )


def _degenerate(share: float) -> str:
    return f", {percent(share)} degenerate" if share else ""


def _without_refusals(label: str, steering: pd.DataFrame) -> str:
    unsteered = steering[steering["dose"] == 0].drop_duplicates(["decoding", "condition"])
    steered = steering[(steering["direction"] == "familiarity") & (steering["dose"] != 0)]
    opening = (
        f"{label} refused in none of {counted(unsteered['answers'].sum(), 'unsteered answer')}, so it has no refusal "
        "direction. Familiarity steering induced"
    )
    total = counted(steered["answers"].sum(), "answer")
    if not steered["refusal_rate"].any():
        bound = number(steered["refusal_rate_high"].max())
        return f"{opening} no refusal either, in {total}: at each dose tried, the rate is under {bound}."
    top = steered.loc[steered["refusal_rate"].idxmax()]
    sentence = (
        f"{opening} {counted(_refusals(steered), 'refusal')} in {total}. The highest rate of any setting is "
        f"{estimate(top, 'refusal_rate')}, on {top['n']} {top['condition']} names at dose {number(top['dose'])} and "
        f"layer {top['layer']}."
    )
    if not (controls := steering[is_random(steering)]).empty:
        sentence += f" Random directions induced {_refusals(controls):,} in {controls['answers'].sum():,}."
    return sentence


def _refusals(rows: pd.DataFrame) -> int:
    return round((rows["refusal_rate"] * rows["answers"]).sum())
