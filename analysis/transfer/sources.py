"""Train on one source, and score every row under every prompt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import ProbeTest, cells_chance, ngram_scores, read_cells, sweep_cells, sweep_probe
from familiar.harness.store import Records

CONTRASTS = {"known_vs_fabricated": "fabricated", "known_vs_obscure": "obscure"}
"""Each contrast's negative condition. The first is the headline."""


class Source(NamedTuple):
    contrast: str
    prompt: str
    domain: str | None
    """None pools the domains, for the entity-disjoint design."""

    def rows(self, entities: pd.DataFrame) -> np.ndarray:
        """Its training rows, as a mask. A domain with only one side is not pooled: it would betray the label."""
        chosen = entities["condition"].isin(["known", CONTRASTS[self.contrast]])
        sides = entities[chosen].groupby("domain")["condition"].nunique()
        return np.asarray(
            chosen & entities["domain"].isin(sides.index[sides == 2] if self.domain is None else [self.domain])
        )


def fit_source(
    source: Source, records: Mapping[str, Records], entities: pd.DataFrame, layers: int, method: Method
) -> dict[str, Any]:
    """Fit the probe and, within a domain, dispersion. `records` holds each prompt's captures of `entities`.

    For each readout that had names enough, the result has `<readout>.layer`, `.p_value`, `.within` (out-of-fold scores
    under the source's prompt) and `.under.<prompt>`; `ngram` is the spelling model's. Scores cover all of `entities`,
    with NaN where there is none. A pooled source scores each name by the probe of its `fold`, under every prompt.
    """
    train = source.rows(entities)
    names, known = entities["entity"].to_numpy(dtype=object), (entities["condition"] == "known").to_numpy()
    pooled, domains = source.domain is None, entities["domain"].to_numpy(dtype=object)[train]
    strata = (entities["condition"] + "|" + entities["domain"]).to_numpy(dtype=object)[train] if pooled else None
    contrast = (names[train], known[train], method)
    found: dict[str, Any] = {"ngram": ngram_scores(*contrast, scored=names, strata=strata)}

    def spread(values: Any) -> np.ndarray:
        everywhere = np.full(len(train), np.nan)
        everywhere[train] = values
        return everywhere

    test = ProbeTest(records[source.prompt][train].residual, *contrast, blocks=domains)
    if sweep := sweep_probe(test.read, range(layers + 1), *contrast, strata=strata, folded=not pooled):
        found["probe.layer"], found["probe.within"] = sweep.layer, spread(sweep.held_out)
        found["probe.p_value"] = test.chance().p_value
        found["fold"] = spread([sweep.fold_of[name] for name in names[train]])
        for prompt, captured in records.items():
            found[f"probe.under.{prompt}"] = (
                spread(sweep.score(captured[train].residual, names[train]))
                if pooled
                else sweep.probe(captured.residual(sweep.layer))
            )
    if pooled:
        return found
    read = {prompt: read_cells(captured, method, ["prompt"]) for prompt, captured in records.items()}
    cells, values = read[source.prompt]
    if chosen := sweep_cells(values[train], *contrast):
        found["dispersion.layer"] = cells[chosen.choice.column].layer
        found["dispersion.within"] = spread(chosen.held_out)
        found["dispersion.p_value"] = cells_chance(values[train], *contrast).p_value
        for prompt, (_, under) in read.items():
            found[f"dispersion.under.{prompt}"] = chosen.choice(under)
    return found
