"""The gate comparison for one model, step by step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from familiar.analysis.gating import results
from familiar.analysis.gating.decisions import calibration_labels, default_target
from familiar.analysis.gating.rows import refusal_rates, targets, training_rows
from familiar.analysis.gating.shortcuts import shortcut_tables
from familiar.harness.gate.binding import WITNESSES
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Trace
from familiar.jobs.experiments import NAMES, experiment
from familiar.jobs.experiments.base import Detector, Result, Tables, together
from familiar.jobs.experiments.gating.bundling import capture_witnesses, study_bundle
from familiar.jobs.experiments.gating.costs import cost_tables
from familiar.jobs.experiments.gating.detectors import GATES, Evidence, fitted_probe
from familiar.jobs.experiments.judging import eval_subset, expect_answers, grade_answers, label_entities, sample_answers

if TYPE_CHECKING:
    from familiar.jobs.context import Context

_DESCRIPTION = ["domain", "entity", "kind", "decile", "popularity"]


async def measure(context: "Context", model: ModelPin) -> Result:
    evaluation = eval_subset(context).assign(fabricated=lambda rows: rows["kind"] == "fabricated")
    train = training_rows(context.entities, evaluation)
    expect_answers(context, evaluation, clustered="semantic_entropy" not in context.study.gating.without)
    context.expect(capture=len(context.entities) + len(WITNESSES), trace=len(evaluation))

    (evidence, detectors), witnesses, *guests = await together(
        _built_in_gates(context, model, train, evaluation),
        capture_witnesses(context, model),
        *(gates(context, model, train, evaluation) for gates in _other_experiments_gates(context, model)),
    )
    for guest in guests:
        detectors |= guest

    probe = await fitted_probe(evidence)
    labels = calibration_labels(evaluation["entity"], evidence.answered_targets)
    comparison, of_probe, shortcuts, verdicts = await together(
        _compare(evidence, detectors),
        _examine_probe(evidence, probe["risk"], labels),
        context.analyse(
            shortcut_tables,
            context.entities[_DESCRIPTION],
            evidence.captures,
            evaluation.index.to_numpy(),
            context.method,
        ),
        grade_answers(context, evidence.answers.frame),
    )
    training = {
        "layer": probe["layer"],
        "layers": model.layers,
        "n": len(train),
        "fabricated": train["fabricated"].sum(),
    }
    judged = comparison | of_probe | {"gating_refusals": refusal_rates(verdicts)}
    tables = {name: table.assign(judge=context.manifest.label_judge.name) for name, table in judged.items()}
    tables |= shortcuts | cost_tables(detectors, len(evaluation))
    tables["gating_probe"] = pd.DataFrame([training]).astype({"layer": "Int64"})
    result: Result = {name: table.assign(prompt=context.prompt_names[0]) for name, table in tables.items()}
    return result if probe["layer"] is None else result | study_bundle(evidence, probe, witnesses, labels).files()


async def _built_in_gates(
    context: "Context", model: ModelPin, train: pd.DataFrame, evaluation: pd.DataFrame
) -> tuple[Evidence, dict[str, Detector]]:
    captures, answers = await together(
        context.capture(model, context.entities), sample_answers(context, model, evaluation)
    )
    first_answers = zip(context.prompts(evaluation), answers.records[:: answers.samples].column("tokens"), strict=True)
    traces, labels = await together(
        context.run(model, [Trace(prompt, tuple(tokens)) for prompt, tokens in first_answers]),
        label_entities(context, answers),
    )
    wanted = targets(evaluation, labels, refusals_count=context.study.behaviour.labels == "majority")
    answered = targets(evaluation, labels.assign(incorrect=labels["incorrect_answered"]), refusals_count=False)
    evidence = Evidence(context, model, train, evaluation, captures, answers, traces, wanted, answered)
    names = [name for name in GATES if name not in context.study.gating.without]
    return evidence, dict(zip(names, await together(*(GATES[name](evidence) for name in names)), strict=True))


def _other_experiments_gates(context: "Context", model: ModelPin) -> list:
    running = [name for name in NAMES if name in context.study.experiments and model in context.of(name).models]
    return [gates for name in running if (gates := experiment(name).gates)]


async def _compare(evidence: Evidence, detectors: Mapping[str, Detector]) -> Tables:
    context, rows = evidence.context, evidence.evaluation[_DESCRIPTION]
    steps = []
    for target, labels in evidence.targets.items():
        risks = {
            gate: each.risk.get(str(target)) if isinstance(each.risk, Mapping) else each.risk
            for gate, each in detectors.items()
        }
        # A list, so that the order of the gates is part of what the result is stored under.
        applicable = [(gate, np.asarray(risk, dtype=float)) for gate, risk in risks.items() if risk is not None]
        steps.append(context.analyse(results.target_tables, rows, target, labels, applicable, context.method))
    found = await together(*steps)
    return {
        name: pd.concat([part[name] for part in found if len(part[name])] or [found[0][name]], ignore_index=True)
        for name in found[0]
    }


async def _examine_probe(evidence: Evidence, risk: np.ndarray, labels: pd.DataFrame) -> Tables:
    context, settings = evidence.context, evidence.context.study.gating
    target = settings.target or default_target(labels.columns[labels.notna().any()])
    found: Tables = await context.analyse(
        results.probe_tables,
        evidence.evaluation[_DESCRIPTION],
        risk,
        evidence.answered_targets["incorrect"],
        target,
        labels[target],
        settings.max_error,
        settings.confidence,
        context.method,
    )
    return found
