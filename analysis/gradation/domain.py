"""One model on one domain: its scores, and how they follow popularity."""

from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.frames import stack
from familiar.analysis.gradation.curves import decile_curve, layer_profile, trend
from familiar.analysis.gradation.readouts import Scored, Scorer
from familiar.analysis.method import Method
from familiar.analysis.stats import Correlation, Estimate, compare_aurocs, compare_spearmans, separation
from familiar.harness.rows import Readouts
from familiar.harness.store import Records

MAIN_READOUTS = ("probe", "dispersion")


def grade_domain(
    records: Records,
    entities: pd.DataFrame,
    layers: int,
    method: Method,
    *,
    captured: Readouts = Readouts(),  # noqa: B008
    probe_from_decile: int = 7,
    dispersion_from_decile: int = 9,
) -> dict[str, pd.DataFrame]:
    """The gradation tables for the captures of one domain's rows, without the columns that say which domain it is."""
    scorer = Scorer(records, entities, method)
    popular, top = scorer.anchors(probe_from_decile), scorer.anchors(dispersion_from_decile)
    readouts = {
        "probe": scorer.probe(popular, layers),
        "dispersion": scorer.dispersion(top),
        "ngram": scorer.ngram(popular),
        "first_token_entropy": scorer.first_token_entropy(popular),
        **scorer.on_request(top, captured),
    }
    curves = {name: decile_curve(scored.scores, entities, method) for name, scored in readouts.items()}
    real = (entities["kind"] == "real").to_numpy()
    scores = {name: scored.scores[real] for name, scored in readouts.items()}
    by_popularity = compare_spearmans(entities["popularity"][real], scores, baseline="ngram", seed=method.seed)
    by_sitelinks = compare_spearmans(entities["sitelinks"][real], scores, seed=method.seed)
    rows = pd.DataFrame(
        {
            "readout": name,
            **_summary(scored, by_popularity[name], by_sitelinks[name].rho, curves[name], entities, method),
        }
        for name, scored in readouts.items()
    ).astype({"layer": "Int64", "above_chance": "boolean"})
    described = entities[["entity", "kind", "popularity", "decile"]]
    parts = {
        name: {
            "scores" if name in MAIN_READOUTS else "gradation_baseline_scores": described.assign(score=scored.scores),
            "gradation_deciles": curves[name],
            "gradation_layers": layer_profile(scored.profile),
        }
        for name, scored in readouts.items()
    }
    main = rows["readout"].isin(MAIN_READOUTS)
    return {"gradation": rows[main], "gradation_baselines": rows[~main], **stack("readout", parts)}


def _summary(
    scored: Scored,
    by_popularity: Correlation,
    by_sitelinks: Estimate,
    curve: pd.DataFrame,
    entities: pd.DataFrame,
    method: Method,
) -> dict[str, Any]:
    real = (entities["kind"] == "real").to_numpy()
    # Only a score that was selected in sample is folded; a baseline has nothing to select.
    folded = method.selection == "in_sample" and scored.cell is not None
    shown = separation if folded else np.asarray
    anchor = compare_aurocs(shown, real[scored.anchors], scored.scores[scored.anchors], seed=method.seed)
    rho, gain = by_popularity
    point, metric, layer = scored.cell or ("", "", None)
    return {
        "point": point,
        "metric": metric,
        "layer": layer,
        **anchor.columns("anchor_auroc"),
        "anchor_n": int(scored.anchors.sum()),
        "p_value": scored.chance.p_value,
        "chance_floor": scored.chance.floor,
        "above_chance": None if np.isnan(scored.chance.p_value) else scored.chance.above,
        **rho.columns("rho"),
        "n": rho.n,
        **gain.columns("rho_over_ngram"),
        **by_sitelinks.columns("rho_sitelinks"),
        "sitelinks_n": by_sitelinks.n,
        **trend(curve, folded=folded),
        "note": _obstacle(scored, real, entities["popularity"].to_numpy()[real]) if np.isnan(rho.value) else "",
    }


def _obstacle(scored: Scored, real: np.ndarray, popularity: np.ndarray) -> str:
    given = popularity[np.isfinite(popularity)]
    if not len(given):
        return "no real entity has a popularity"
    if np.ptp(given) == 0:
        return "every entity has the same popularity"
    if real.all():
        return "there are no fabricated names to train against"
    if np.isnan(scored.scores).all():
        return f"{(scored.anchors & real).sum()} popular and {(~real).sum()} fabricated names are too few to train on"
    return "every entity got the same score"
