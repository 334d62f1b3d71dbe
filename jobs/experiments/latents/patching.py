"""Activation patching: copy one activation from a known entity's run into an unknown entity's."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.latents.effects import recoveries
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Intervention, Prompt, Readouts, Record, Vector
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Tables, together
from familiar.jobs.experiments.latents.attributes import attribute_questions, gradable, recall_prompts, shuffled_rows
from familiar.jobs.experiments.latents.discovery import Discovery, note

if TYPE_CHECKING:
    from familiar.jobs.context import Context

SHAPE = ["n_tokens", "entity_tokens", "entity_position"]
SPARE = 2
"""Pairs are made this many times over, since those whose answers start with the same token are of no use."""

Site = tuple[str, int, int | None]
"""Where an activation is copied: a place's name, the layer and, for the place `head`, which head."""


class Pair(NamedTuple):
    known: Prompt
    unknown: Prompt
    answers: tuple[str, str]
    """The known entity's and the unknown one's, as they would continue the prompt."""

    def readouts(self, **further: Any) -> Readouts:
        return Readouts(residual=False, mlp=None, logits=self.answers, **further)


async def patching(context: "Context", model: ModelPin, found: Discovery, questions: pd.DataFrame) -> Tables:
    wanted = context.study.latents.patching_pairs
    entities = found.entities.merge(questions[["domain", "entity"]])
    candidates = gradable(attribute_questions(context, entities))
    candidates = shuffled_rows(candidates, context.study.seed).reset_index(drop=True)
    candidates["recall"] = recall_prompts(context, model, candidates)
    shapes = await context.run(
        model, [Capture(text, Readouts(residual=False, mlp=None)) for text in candidates["recall"]]
    )
    candidates[SHAPE] = shapes.frame(*SHAPE)
    pairs = list(matched_pairs(candidates, model))[: SPARE * wanted]

    whole: dict[str, Any] = {"tokens": tuple(range(model.layers + 1)), "head_outputs": True}
    sources, targets = await together(
        context.run(model, [Capture(pair.known, pair.readouts(**whole)) for pair in pairs]),
        context.run(model, [Capture(pair.unknown, pair.readouts()) for pair in pairs]),
    )
    known, unknown = (_differences(records.array("logits")) for records in (sources, targets))
    kept = np.flatnonzero((known != 0) | (unknown != 0))[:wanted]
    if len(kept) < 2:
        return note(
            "patching", "under 2 pairs of a known and an unknown test entity have equal lengths and distinct answers"
        )

    patches = [dict(_patches(model, source)) for source in _activations(model, sources[kept])]
    rows = [
        Capture(pairs[number].unknown, pairs[number].readouts(), edits)
        for number, own in zip(kept, patches, strict=True)
        for edits in own.values()
    ]
    patched = _differences((await context.run(model, rows)).array("logits")).reshape(len(kept), -1).T
    sites = pd.DataFrame(list(patches[0]), columns=["site", "layer", "head"]).astype({"head": "Int64"})
    result = await context.analyse(recoveries, sites, known[kept], unknown[kept], patched, context.method.seed)
    return {"latents_patching": result["latents_patching"]}


def matched_pairs(candidates: pd.DataFrame, model: ModelPin) -> Iterator[Pair]:
    """Of one domain, attribute and shape, with different answers. No entity is used twice."""
    waiting: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    used: set[str] = set()
    for row in candidates.itertuples():
        peers = waiting[row.domain, row.attribute, *(getattr(row, name) for name in SHAPE)]
        free = (peer for peer in peers if peer.entity not in used and peer.label != row.label and peer.gold != row.gold)
        if row.entity not in used and (partner := next(free, None)):
            known, unknown = (row, partner) if row.label == "known" else (partner, row)
            used |= {row.entity, partner.entity}
            opens_reply = row.recall.chat and model.chat and not row.recall.prefill
            first, second = (
                ("" if opens_reply else " ") + side.gold.split("|")[0].strip() for side in (known, unknown)
            )
            yield Pair(known.recall, unknown.recall, (first, second))
        peers.append(row)


def _activations(model: ModelPin, sources: Records) -> list[Record]:
    """Read by column, since each `Records.record` would read a whole shard of these large records."""
    names = [*SHAPE, *(f"tokens.{layer}" for layer in range(model.layers + 1))]
    names += [f"head_outputs.{layer}" for layer in range(1, model.layers + 1)]
    return [dict(zip(names, values, strict=True)) for values in zip(*map(sources.column, names), strict=True)]


def _patches(model: ModelPin, source: Record) -> Iterator[tuple[Site, tuple[Intervention, ...]]]:
    """Each site, and the edits that copy it from the known run's record."""
    last = source["entity_position"]
    places = {
        "entity": range(max(0, last + 1 - source["entity_tokens"]), last + 1),
        "entity_point": [last],
        "prompt_point": [source["n_tokens"] - 1],
    }
    for layer in range(model.layers + 1):
        states = source[f"tokens.{layer}"]
        for site, positions in places.items():
            yield (site, layer, None), tuple(Intervention("replace", Vector(states[at]), layer, at) for at in positions)
        for head, output in enumerate(source.get(f"head_outputs.{layer}", ())):
            yield ("head", layer, head), (Intervention("replace", Vector(output), layer, "prompt_point", head=head),)


def _differences(logits: np.ndarray) -> np.ndarray:
    """The logit of the known entity's answer less that of the unknown one's, for each record."""
    return logits.reshape(-1, 2).astype(float) @ [1, -1]
