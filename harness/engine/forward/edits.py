"""Interventions as data: however many settings a pass mixes, each site costs one gather and one scatter."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.layout import Layout
from familiar.harness.engine.forward.sequence import Site
from familiar.harness.rows import Intervention

Span = tuple[int, int, int, Intervention]
"""A sequence's place in the pass, the range of its positions to edit, and how."""


class Edits:
    def __init__(self, layout: Layout, stage_at: Callable[[Site], int], heads: int) -> None:
        self._heads = heads
        # A sequence's edits of one site apply in the order given, so its n-th belongs to the n-th round.
        rounds: dict[tuple[int, str, Site], list[Span]] = defaultdict(list)
        for place, (sequence, first) in enumerate(zip(layout.sequences, layout.starts.tolist(), strict=True)):
            earlier: dict[Site, int] = {}
            for edit in sequence.edits:
                start, stop = max(edit.start, first), min(edit.stop, len(sequence.tokens))
                for site in edit.sites if start < stop else ():
                    earlier[site] = turn = earlier.get(site, 0) + 1
                    rounds[turn, edit.intervention.operation, site].append((place, start, stop, edit.intervention))
        self._rounds: dict[Site, list[_Round]] = defaultdict(list)
        for (_, operation, site), spans in sorted(rounds.items()):
            self._rounds[site].append(_Round(operation, spans, layout, stage_at(site), heads))

    def __contains__(self, site: Site) -> bool:
        return site in self._rounds

    def apply(self, site: Site, states: Tensor) -> Tensor:
        """Edit packed states [tokens, width]. At a `heads` site the width is all the heads side by side."""
        rows = states.reshape(len(states) * (self._heads if site[0] == "heads" else 1), -1)
        for edits in self._rounds[site]:
            rows = edits.apply(rows)
        return rows.view_as(states)


class _Round:
    """One operation on distinct rows of a tensor, with a vector and a scale for each."""

    def __init__(self, operation: str, spans: list[Span], layout: Layout, stage: int, heads: int) -> None:
        places, starts, stops, interventions = zip(*spans, strict=True)
        counts = np.subtract(stops, starts)
        span = np.repeat(np.arange(len(spans)), counts)
        sequences = np.array(places)[span]
        rows = layout.places(stage, sequences, np.arange(len(span)) + (stops - np.cumsum(counts))[span])
        owned = layout.stages[stage].owners[rows] == sequences  # a shared token is edited once, by its first owner
        rows, span = rows[owned], span[owned]
        if interventions[0].head is not None:
            rows = rows * heads + np.array([each.head for each in interventions])[span]

        bank = {each.vector.content_key: each.vector.values for each in interventions}
        numbers = {key: number for number, key in enumerate(bank)}
        self._operation = operation
        self._rows = Staged(rows)
        self._bank = Staged(np.stack(list(bank.values())))
        self._vectors = Staged(np.array([numbers[each.vector.content_key] for each in interventions])[span])
        scales = [(0, each.scale) if each.relative else (each.scale, 0) for each in interventions]
        self._scales = Staged(np.array(scales, dtype=np.float32)[span])

    def apply(self, rows: Tensor) -> Tensor:
        states = self._rows.select(rows).float()
        vectors = self._vectors.select(self._bank.on(rows.device))
        if self._operation == "add":
            absolute, relative = self._scales.on(rows.device).split(1, dim=1)
            states.addcmul_(vectors, absolute + relative * states.norm(dim=1, keepdim=True))
        elif self._operation == "project_out":
            units = torch.nn.functional.normalize(vectors, dim=1)
            states -= (states * units).sum(dim=1, keepdim=True) * units
        else:
            states = vectors
        return rows.index_copy(0, self._rows.on(rows.device), states.to(rows.dtype))
