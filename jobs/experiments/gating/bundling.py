"""The study's probe as a gate bundle that still lacks its threshold."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.analysis.gating.decisions import population
from familiar.harness.gate.binding import witness_rows
from familiar.harness.gate.bundle import Bundle, Card, name_hashes
from familiar.harness.pins import ModelPin
from familiar.harness.store import Records
from familiar.jobs.experiments.gating.detectors import Evidence

if TYPE_CHECKING:
    from familiar.jobs.context import Context


async def capture_witnesses(context: "Context", model: ModelPin) -> Records:
    return await context.run(model, witness_rows(model, *_question(context)))


def study_bundle(evidence: Evidence, probe: Mapping[str, Any], witnesses: Records, labels: pd.DataFrame) -> Bundle:
    """`labels` has a column for each target, null on the evaluation rows that must not calibrate it."""
    context, model = evidence.context, evidence.model
    tensors = {
        "weight": probe["weight"],
        "bias": np.array([probe["bias"]]),
        "witness_states": witnesses.residual(model.layers),
        "trained_on": np.unique(name_hashes(evidence.train["entity"])),
    }
    populations = {}
    for target, column in labels.items():
        if (rows := column.notna().to_numpy()).any():
            tensors |= {f"scores.{target}": probe["risk"][rows], f"errors.{target}": column[rows].to_numpy(bool)}
            populations[str(target)] = population(evidence.evaluation[rows])
    templates, options = _question(context)
    card = Card(
        model=model,
        checksum=witnesses.column("checksum")[0],
        layer=probe["layer"],
        templates=templates,
        prompt_options=options,
        witness_ids=tuple(witnesses.column("prompt_ids")),
        populations=populations,
        judge=context.manifest.label_judge.name,
    )
    return Bundle(card, tensors)


def _question(context: "Context") -> tuple[dict[str, str], dict[str, Any]]:
    prompt = context.study.prompts[context.prompt_names[0]]
    templates = {domain: prompt.template(domain) for domain in sorted(context.entities["domain"].unique())}
    return templates, prompt.model_dump(include={"system", "chat", "prefill", "thinking"})
