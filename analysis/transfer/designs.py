"""The three designs, which differ in what the training rows and the scored rows have in common.

disjoint  Other prompt, other names. The domains are pooled, and retention is relative to the source prompt.
paired    Other prompt, same names, within a domain. Retention is relative to the target prompt's own probe.
domain    Same prompt, other domain. Retention is relative to the target domain's own probe.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import compress, permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import LEVEL, Estimate, compare_aurocs, separation
from familiar.analysis.transfer.sources import Source

DESIGNS = ("disjoint", "paired", "domain")
ROBUST = 0.9
POOLED = "all domains"
Fits = Mapping[Source, Mapping[str, Any]]


class Scores(NamedTuple):
    """One of the arrays that `fit_source` gave."""

    source: Source
    name: str


class Route(NamedTuple):
    design: str
    source: Source
    target: Source

    @property
    def reference(self) -> Source:
        """The source whose own out-of-fold AUROC is the denominator of retention."""
        return self.source if self.design == "disjoint" else self.target


def compare_sources(
    fitted: Sequence[tuple[Source, Mapping[str, Any]]],
    entities: pd.DataFrame,
    prompts: Sequence[str],
    domain_prompts: Sequence[str],
    method: Method,
) -> dict[str, pd.DataFrame]:
    """The transfer tables, from what `fit_source` gave for each source.

    Transfer runs between every two of `prompts`, and between every two domains under each of `domain_prompts`.
    `entities` has a `template` column, by which domains that share the main prompt's wording are told.
    """
    fits = {Source(*source): fit for source, fit in fitted}
    comparer = _Comparer(fits, entities, method)
    routes = sorted(_routes(list(fits), prompts, domain_prompts), key=lambda route: DESIGNS.index(route.design))
    probe = _typed([comparer.across(route, "probe") for route in routes])
    dispersion = _typed([comparer.across(route, "dispersion") for route in routes if route.design != "disjoint"])
    within = [
        comparer.within(source, readout)
        for source in fits
        for readout in (("probe",) if source.domain is None else ("probe", "dispersion"))
    ]
    tables = {"transfer": probe, "transfer_dispersion": dispersion, "transfer_within": _typed(within)}
    tables["transfer_summary"] = _summarise(pd.concat([probe, dispersion]), entities)
    return {name: table for name, table in tables.items() if not table.empty}


def _routes(sources: Sequence[Source], prompts: Sequence[str], domain_prompts: Sequence[str]) -> Iterator[Route]:
    for source, target in permutations(sources, 2):
        if source.contrast != target.contrast:
            continue
        within_domains = source.domain is not None and target.domain is not None
        if source.domain == target.domain and {source.prompt, target.prompt} <= set(prompts):
            yield Route("disjoint" if source.domain is None else "paired", source, target)
        elif within_domains and source.prompt == target.prompt and source.prompt in domain_prompts:
            yield Route("domain", source, target)


class _Comparer:
    def __init__(self, fits: Fits, entities: pd.DataFrame, method: Method) -> None:
        self._fits, self._method = fits, method
        self._known = (entities["condition"] == "known").to_numpy()
        self._names = pd.factorize(entities["entity"], sort=True)[0]
        self._rows = {source: tuple(np.flatnonzero(source.rows(entities)).tolist()) for source in fits}
        # Routes grow with the square of the domains, and those into one target share its own AUROC.
        self._auroc = cache(self._estimate)

    def within(self, source: Source, readout: str) -> dict[str, Any]:
        rows, fit = self._rows[source], self._fits[source]
        area = self._auroc(rows, Scores(source, f"{readout}.within"))
        return {
            "contrast": source.contrast,
            "prompt": source.prompt,
            "domain": POOLED if source.domain is None else source.domain,
            "readout": readout,
            "layer": fit.get(f"{readout}.layer"),
            **area.columns("auroc"),
            "n": len(rows),
            "p_value": fit.get(f"{readout}.p_value", np.nan),
            **self._auroc(rows, Scores(source, "ngram")).columns("ngram_auroc"),
        }

    def across(self, route: Route, readout: str) -> dict[str, Any]:
        design, source, target = route
        rows = self._rows[target]
        if design == "domain":  # a name that both domains list was trained on
            learned = np.isin(self._names.take(rows), self._names.take(self._rows[source]))
            rows = tuple(compress(rows, ~learned))
        cross, within = Scores(source, f"{readout}.under.{target.prompt}"), Scores(route.reference, f"{readout}.within")
        cross_auroc, within_auroc = self._auroc(rows, cross), self._auroc(rows, within)
        retention = self._auroc(rows, cross, over=within)
        p_value = self._fits[route.reference].get(f"{readout}.p_value", np.nan)
        note = ""
        if np.isnan([cross_auroc.value, within_auroc.value]).any():
            note = "there are too few names to train and score on"
        elif not (p_value <= LEVEL and within_auroc.value > 0.5):
            note = "the reference AUROC is not above chance, so there is nothing to retain"
        return {
            "design": design,
            "contrast": source.contrast,
            "readout": readout,
            "prompt": source.prompt,
            "domain": POOLED if source.domain is None else source.domain,
            "source": source.domain if design == "domain" else source.prompt,
            "target": target.domain if design == "domain" else target.prompt,
            "layer": self._fits[source].get(f"{readout}.layer"),
            **within_auroc.columns("within_auroc"),
            **cross_auroc.columns("cross_auroc"),
            **retention.columns("retention"),
            "n": len(rows),
            **self._auroc(rows, Scores(source, "ngram")).columns("ngram_auroc"),
            "p_value": p_value,
            "robust": None if note else retention.value >= ROBUST,
            "note": note,
        }

    def _values(self, scores: Scores, rows: tuple[int, ...]) -> np.ndarray:
        """NaN where the source had too few names to give these scores."""
        fit = self._fits[scores.source]
        return np.asarray(fit[scores.name].take(rows) if scores.name in fit else np.full(len(rows), np.nan))

    def _estimate(self, rows: tuple[int, ...], scores: Scores, over: Scores | None = None) -> Estimate:
        """The AUROC of `scores` on `rows`, or its ratio to the AUROC of `over`."""
        in_sample, pooled = self._method.selection == "in_sample", scores.source.domain is None
        shown = separation if in_sample and not pooled else np.asarray
        # Another prompt shifts each fold's probe by an offset of its own, which pooling would count as lost signal.
        blocks = self._values(Scores(scores.source, "fold"), rows) if pooled and not in_sample else None

        def ratio(cross: np.ndarray, within: np.ndarray) -> np.ndarray:
            return np.asarray(shown(cross) / np.where(shown(within) > 0, shown(within), np.nan))

        return compare_aurocs(
            shown if over is None else ratio,
            self._known.take(rows),
            *(self._values(own, rows) for own in (scores, over) if own),
            groups=self._names.take(rows),
            blocks=blocks,
            seed=self._method.seed,
        )


def _typed(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.astype({name: kind for name, kind in {"layer": "Int64", "robust": "boolean"}.items() if name in table})


def _summarise(cells: pd.DataFrame, entities: pd.DataFrame) -> pd.DataFrame:
    """Means over the cells of each design. Across domains, each prompt has its own row."""
    template = dict(zip(entities["domain"], entities["template"], strict=True))
    cells = cells.assign(prompt=cells["prompt"].where(cells["design"] == "domain", ""))
    keys, rows = ["design", "contrast", "readout", "prompt"], []
    for place, own in cells.groupby(keys, sort=False):
        alike = (own["source"].map(template) == own["target"].map(template)) & (own["design"] == "domain")
        retention = own["retention"][own["robust"].notna()]  # elsewhere there is no signal to retain
        rows.append(
            {
                **dict(zip(keys, place, strict=True)),
                "cells": retention.count(),
                "cells_without_signal": own["robust"].isna().sum(),
                "robust_cells": own["robust"].sum(),
                "mean_within_auroc": own["within_auroc"].mean(),
                "mean_cross_auroc": own["cross_auroc"].mean(),
                "min_cross_auroc": own["cross_auroc"].min(),
                "mean_retention": retention.mean(),
                "min_retention": retention.min(),
                "max_retention": retention.max(),
                "template_gap": own["cross_auroc"][alike].mean() - own["cross_auroc"][~alike].mean(),
            }
        )
    return pd.DataFrame(rows)
