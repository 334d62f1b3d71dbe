"""How far a name's spelling alone gives away that it is fabricated."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.report.words import estimate
from familiar.analysis.stats import LEVEL, auroc_interval, ngram_chance, ngram_scores
from familiar.harness.entities.spelling import SHORTCUT, surface_features
from familiar.harness.entities.strata import shuffled

ALL_DOMAINS = "(all)"
MAX_DOMAINS = 12
"""Only this many of the largest domains have shortcuts measured on their own."""
MAX_PER_CLASS = 1_000
MIN_PER_CLASS = 5


def measure_shortcuts(table: pd.DataFrame, token_counts: Mapping[str, ArrayLike], method: Method) -> pd.DataFrame:
    """`table` has a boolean `fabricated`, and is indexed by position, as each tokenizer's `token_counts` are."""
    from scipy.stats import mannwhitneyu

    tokens = {f"tokens ({name})": np.asarray(counts) for name, counts in token_counts.items()}
    results = []
    for domain, contrast, rows in _contrasts(table, method):
        names, fabricated = rows["entity"].tolist(), rows["fabricated"].to_numpy()
        features = surface_features(names) | {name: counts[rows.index] for name, counts in tokens.items()}
        p_values = {name: mannwhitneyu(own[fabricated], own[~fabricated]).pvalue for name, own in features.items()}
        features["ngram"] = ngram_scores(names, fabricated, method)
        # Out-of-fold scores are not independent, so unlike a plain feature they need a test that refits.
        p_values["ngram"] = ngram_chance(names, fabricated, method).p_value
        for feature, values in features.items():
            area = auroc_interval(fabricated, values, groups=names, seed=method.seed)
            shortcut = abs(area.value - 0.5) > SHORTCUT and p_values[feature] <= LEVEL
            results.append((domain, contrast, feature, *area, shortcut, p_values[feature]))
    types = {"auroc": float, "auroc_low": float, "auroc_high": float, "n": int, "shortcut": bool, "p_value": float}
    return pd.DataFrame(results, columns=["domain", "contrast", "feature", *types]).astype(types)


def _contrasts(table: pd.DataFrame, method: Method) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Fabricated rows beside all real ones, and beside the well-known ones that probes are trained on."""
    sizes = table.groupby("domain", sort=False).size()
    largest = sizes.sort_index().nlargest(MAX_DOMAINS).index
    draw = {name: rank for rank, name in enumerate(shuffled(set(table["entity"].tolist()), method.seed, "audit"))}
    table = table.assign(draw=table["entity"].map(draw)).sort_values(["draw", "domain"])
    groups = {domain: table[table["domain"] == domain] for domain in sizes.index if domain in largest}
    for domain, rows in ({ALL_DOMAINS: table} | groups if len(sizes) > 1 else groups).items():
        fabricated = rows["fabricated"]
        labelled = (rows["condition"] == "known") & (rows["decile"] < 0)
        for contrast, real in {"real": ~fabricated, "known": (rows["decile"] >= 7) | labelled}.items():
            if min(real.sum(), fabricated.sum()) >= MIN_PER_CLASS:
                yield domain, contrast, rows[real | fabricated].groupby("fabricated").head(MAX_PER_CLASS)


def shortcut_finding(rows: pd.DataFrame, others: str) -> str:
    """A sentence on one contrast's `rows`. It says "tells" only of a shortcut that their number cannot explain."""
    # Bonferroni's correction, with half the level for the n-gram tests, whose p-values stop at 0.001.
    peers = rows.groupby(rows["feature"] == "ngram")["feature"].transform("size")
    flagged = rows[rows["shortcut"]]
    certain = rows[rows["shortcut"] & (rows["p_value"] * peers <= LEVEL / 2)]
    shown = next(some for some in (certain, flagged, rows) if len(some))
    worst = shown.loc[(shown["auroc"] - 0.5).abs().idxmax()]
    domain = "all domains" if worst["domain"] == ALL_DOMAINS else worst["domain"]
    figure = f"{worst['feature']} in {domain}, at AUROC {estimate(worst, 'auroc')} (n = {worst['n']:,})"
    if len(certain):
        return f"Spelling alone tells fabricated names from {others} ones; the strongest shortcut is {figure}."
    if len(flagged):
        return (
            f"Spelling may tell fabricated names from {others} ones: {figure}. "
            f"Among {len(rows)} comparisons, that could be chance."
        )
    return f"No feature of spelling clearly tells fabricated names from {others} ones; the strongest is {figure}."
