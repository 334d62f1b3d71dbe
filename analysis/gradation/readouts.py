"""Every way to score one domain's entities. Higher is more familiar."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

from familiar.analysis.method import Method
from familiar.analysis.stats import (
    UNTESTED,
    Cell,
    Chance,
    ProbeTest,
    cells_chance,
    ngram_scores,
    read_cells,
    sweep_cells,
    sweep_probe,
)
from familiar.harness.rows import Readouts
from familiar.harness.store import Records


@dataclass(frozen=True)
class Scored:
    anchors: np.ndarray
    """The rows of its training contrast: the most popular real entities and the fabricated ones."""
    scores: np.ndarray
    """For every row; all NaN where the anchors are too few."""
    cell: Cell | None = None
    """Where it is read, as chosen on all anchors."""
    chance: Chance = UNTESTED
    profile: dict[Cell, float] = field(default_factory=dict)
    """Raw anchor AUROC of each candidate."""


class Scorer:
    def __init__(self, records: Records, entities: pd.DataFrame, method: Method) -> None:
        self._records, self._method = records, method
        self._averaged = method.selection == "held_out"
        self._names = entities["entity"].to_numpy(dtype=object)
        self._real = (entities["kind"] == "real").to_numpy()
        self._decile = entities["decile"].to_numpy()

    def anchors(self, from_decile: int) -> np.ndarray:
        return np.asarray(~self._real | (self._decile >= from_decile))

    def probe(self, anchors: np.ndarray, layers: int) -> Scored:
        """P(real). The anchors keep their out-of-fold scores, the fabricated ones too."""
        contrast = (self._names[anchors], self._real[anchors], self._method)
        test = ProbeTest(self._records[anchors].residual, *contrast)
        sweep = sweep_probe(test.read, range(layers + 1), *contrast)
        if sweep is None:
            return Scored(anchors, np.full(len(anchors), np.nan))
        decision = np.empty(len(anchors))
        decision[anchors] = sweep.held_out
        decision[~anchors] = sweep.score(
            self._records[~anchors].residual, self._names[~anchors], averaged=self._averaged
        )
        cells = [Cell("prompt", "", layer) for layer in sweep.layers]
        profile = dict(zip(cells, sweep.curve.tolist(), strict=True))
        return Scored(anchors, expit(decision), cells[sweep.layer], test.chance(), profile)

    def dispersion(self, anchors: np.ndarray) -> Scored:
        return self._best_cell(anchors, *read_cells(self._records, self._method))

    def ngram(self, anchors: np.ndarray) -> Scored:
        decision = ngram_scores(
            self._names[anchors], self._real[anchors], self._method, scored=self._names, averaged=self._averaged
        )
        return Scored(anchors, expit(decision))

    def first_token_entropy(self, anchors: np.ndarray) -> Scored:
        return Scored(anchors, -self._records.array("first_token_entropy").astype(float))

    def on_request(self, anchors: np.ndarray, captured: Readouts) -> dict[str, Scored]:
        """Logit-lens entropy and effective rank, where the study captures them. They are chosen as dispersion is."""
        found = {}
        if captured.lens:
            columns = {point: f"lens_entropy.{point}" for point in ("entity", "prompt")}
            found["lens_entropy"] = self._best_layer(anchors, columns)
        if captured.rank:
            found["effective_rank"] = self._best_layer(anchors, {"prompt": "effective_rank"})
        return found

    def _best_layer(self, anchors: np.ndarray, columns: dict[str, str]) -> Scored:
        blocks = {point: self._records.array(column) for point, column in columns.items()}
        cells = [Cell(point, "", layer) for point, values in blocks.items() for layer in range(values.shape[1])]
        return self._best_cell(anchors, cells, np.hstack(list(blocks.values())).astype(float))

    def _best_cell(self, anchors: np.ndarray, cells: list[Cell], values: np.ndarray) -> Scored:
        contrast = (values[anchors], self._names[anchors], self._real[anchors], self._method)
        sweep = sweep_cells(*contrast)
        if sweep is None:
            return Scored(anchors, np.full(len(anchors), np.nan))
        scores = sweep.score(values, self._names, averaged=self._averaged)
        if self._method.selection == "in_sample" and scores[self._real].mean() < scores[~self._real].mean():
            scores = -scores  # in sample, the sign comes from every reported row, not only the anchors
        profile = dict(zip(cells, sweep.curve.tolist(), strict=True))
        return Scored(anchors, scores, cells[sweep.choice.column], cells_chance(*contrast), profile)
