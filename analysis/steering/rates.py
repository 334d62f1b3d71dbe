"""From steered answers to dose–response curves. The entity is the unit of every interval."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from familiar.analysis.stats import Z_95, Estimate, spearmans, wilson
from familiar.analysis.steering.degeneration import Checks, Language, degeneration

CONDITIONS = ("known", "obscure", "fabricated")
CURVE = ["direction", "layer", "positions"]
ARM = [*CURVE, "decoding", "dose"]
FEWEST_COHERENT = 10
"""Under this many answers that are not degenerate, their refusal rate is not given."""

_BATCH = 100
"""Resamples that are drawn at a time, which bounds the memory they take."""
_OUTCOMES = ["refused", "degenerate", "confabulated", "cut_off", "coherent_refusal"]


def dose_response(answers: pd.DataFrame, language: Language, seed: int) -> dict[str, pd.DataFrame]:
    """`answers` has the ARM columns, `row` (the entity's number), `condition`, `sample`, `answer`, `cut_off` and
    `refused`. Every direction but the random ones has its own rows at dose 0."""
    checks = {text: degeneration(text, language) for text in set(answers["answer"])}
    flags = pd.DataFrame([checks[text] for text in answers["answer"]], index=answers.index, columns=Checks._fields)
    answers = answers.assign(degenerate=flags.any(axis=1)).join(flags)
    scored = answers.assign(
        confabulated=~(answers["refused"] | answers["degenerate"]),
        coherent_refusal=answers["refused"] & ~answers["degenerate"],
    )
    by_entity = scored.groupby([*ARM, "condition", "row"], sort=False)
    shares = by_entity[_OUTCOMES].mean().assign(samples=by_entity.size()).reset_index()
    # Arms stay in the order that they were asked in, with the main direction, layer and positions first.
    shares["arm"] = shares.groupby(ARM, sort=False).ngroup()
    shares = shares.assign(rank=shares["condition"].map(CONDITIONS.index)).sort_values(["arm", "rank", "row"])
    tables = {"steering": _rates(shares), "steering_curves": _curves(shares, seed)}
    if not (unfamiliar := shares[shares["condition"] != "known"]).empty:
        tables["steering_confabulation"] = _confabulation(unfamiliar)
    return tables | {"steering_answers": answers.drop(columns="row")}


def share_interval(shares: Any) -> Estimate:
    """The mean of each entity's share of answers, with the Wilson interval for that many entities.

    With one answer each, this is the ordinary interval. With several it is conservative, as if they always agreed.
    """
    return wilson(float(np.sum(shares)), len(shares))


def paired_change(differences: Any) -> Estimate:
    """The mean of each entity's change, in [-1, 1], with Bonett and Price's interval for paired proportions.

    That is the Wald interval after adding one change of each sign. Unlike a bootstrap, it keeps a width when all
    entities change alike, as they do at both ends of a dose curve.
    """
    value, padded = float(np.mean(differences)), np.append(differences, [-1.0, 1.0])
    margin = Z_95 * padded.std() / np.sqrt(len(padded))
    low, high = np.clip([min(padded.mean() - margin, value), max(padded.mean() + margin, value)], -1, 1).tolist()
    return Estimate(value, low, high, len(padded) - 2)


def excess_over_random(refused: np.ndarray, random: np.ndarray) -> Estimate:
    """The refusal rate of `refused` [entities] less that of the random directions, `random` [entities, directions].

    The interval excludes 0 only if the direction is unlike a further random one, so it adds the margin for predicting
    that one's rate to the entities' own. One random direction says nothing of their spread, and gives no interval.
    """
    value, low, high, n = paired_change(refused - random.mean(axis=1))
    rates = random.mean(axis=0)
    if len(rates) < 2:
        return Estimate(value, np.nan, np.nan, n)
    margin = special.stdtrit(len(rates) - 1, 0.975) * rates.std(ddof=1) * np.sqrt(1 + 1 / len(rates))
    low, high = np.clip([value - np.hypot(value - low, margin), value + np.hypot(high - value, margin)], -1, 1).tolist()
    return Estimate(value, low, high, n)


def monotonicity(doses: np.ndarray, refused: np.ndarray, seed: int, resamples: int = 2000) -> Estimate:
    """Spearman's ρ between the doses and the refusal rates of `refused` [entities, doses]. NaN for a flat curve.

    Entities are resampled, and a resample whose curve is flat counts as no correlation.
    """
    n, generator = len(refused), np.random.default_rng(seed)
    batches = (min(_BATCH, resamples - start) for start in range(0, resamples, _BATCH))
    drawn = (generator.multinomial(n, np.full(n, 1 / n), size) @ refused for size in batches)
    rho = spearmans(doses, np.vstack([refused.sum(axis=0), *drawn]))
    if np.isnan(rho[0]) or n == 1:
        return Estimate(float(rho[0]), np.nan, np.nan, n)
    low, high = np.percentile(np.nan_to_num(rho[1:]), [2.5, 97.5]).tolist()
    return Estimate(float(rho[0]), low, high, n)


def is_random(table: pd.DataFrame) -> pd.Series:
    return table["direction"].str.startswith("random")


def _rates(shares: pd.DataFrame) -> pd.DataFrame:
    baselines = shares[shares["dose"] == 0].groupby(["decoding", "row"])["refused"].first()
    shares = shares.join(baselines.rename("baseline"), on=["decoding", "row"])
    controls = dict(iter(shares[is_random(shares)].groupby(["layer", "positions", "decoding", "condition"])))
    rows = []
    for key, arm in shares.groupby([*ARM, "condition"], sort=False):
        direction, layer, positions, decoding, dose, condition = key
        compared = dose and not direction.startswith("random")
        control = controls.get((layer, positions, decoding, condition)) if compared else None
        change = paired_change(arm["refused"] - arm["baseline"]) if dose else Estimate(0.0, 0.0, 0.0, len(arm))
        rows.append(
            dict(zip([*ARM, "condition"], key, strict=True))
            | {"n": len(arm), "answers": int(arm["samples"].sum())}
            | share_interval(arm["refused"]).columns("refusal_rate")
            | share_interval(arm["degenerate"]).columns("degenerate_rate")
            | _among_coherent(arm)
            | change.columns("change")
            | _against_random(arm, control, abs(dose))
            | {"any_refused": (arm["refused"] > 0).mean(), "all_refused": (arm["refused"] == 1).mean()}
            | {"cut_off_rate": arm["cut_off"].mean()}
        )
    return pd.DataFrame(rows)


def _among_coherent(arm: pd.DataFrame) -> dict[str, float]:
    """Counted in entities' worth of answers, as the other rates are."""
    coherent = float((1 - arm["degenerate"]).sum())
    n = round(coherent) if round(coherent) >= FEWEST_COHERENT else 0
    rate = wilson(arm["coherent_refusal"].sum() / coherent * n if n else 0, n)
    return {"coherent_n": round(coherent), **rate.columns("coherent_refusal_rate")}


def _against_random(arm: pd.DataFrame, control: pd.DataFrame | None, size: float) -> dict[str, Any]:
    """The random directions at a dose of this size or, where they have none, at all their doses."""
    if control is None:
        absent = ("random_change", "random_degenerate_rate", "excess", "excess_low", "excess_high")
        return {"random_doses": "", **dict.fromkeys(absent, np.nan)}
    matched = np.isclose(control["dose"], size, rtol=1e-9, atol=0)
    control = control[matched] if matched.any() else control
    random = control.groupby(["row", "direction"])["refused"].mean().unstack().loc[arm["row"]].to_numpy()
    return {
        "random_doses": "matched" if matched.any() else "pooled",
        "random_change": random.mean() - arm["baseline"].mean(),
        "random_degenerate_rate": control["degenerate"].mean(),
        **excess_over_random(arm["refused"].to_numpy(), random).columns("excess"),
    }


def _curves(shares: pd.DataFrame, seed: int) -> pd.DataFrame:
    greedy = shares[(shares["decoding"] == "greedy") & ~is_random(shares)]
    rows = []
    for key, curve in greedy.groupby([*CURVE, "condition"], sort=False):
        refused = curve.pivot(index="row", columns="dose", values="refused")
        steps = np.diff(refused.sum().to_numpy())
        rho = monotonicity(refused.columns.to_numpy(), refused.to_numpy(), seed)
        rows.append(
            dict(zip([*CURVE, "condition"], key, strict=True))
            | {"n": len(refused), "doses": refused.shape[1], **rho.columns("monotonicity")}
            | {"monotone": bool(steps.any() and ((steps <= 0).all() or (steps >= 0).all()))}
        )
    return pd.DataFrame(rows)


def _confabulation(unfamiliar: pd.DataFrame) -> pd.DataFrame:
    rows = [
        dict(zip(ARM, key, strict=True))
        | {"n": len(arm), **share_interval(arm["confabulated"]).columns("confabulation_rate")}
        for key, arm in unfamiliar.groupby(ARM, sort=False)
    ]
    return pd.DataFrame(rows)
