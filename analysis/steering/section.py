"""The report's section on steering."""

from collections.abc import Mapping

import pandas as pd

from familiar.analysis.behaviour.audit import add_audit
from familiar.analysis.report import Section, counted, listing
from familiar.analysis.steering import figures
from familiar.analysis.steering.findings import ends, findings, main_curves, never_refuses
from familiar.analysis.steering.rates import is_random

Tables = Mapping[str, pd.DataFrame]

MOST_FINDINGS = 6
"""Where the models' sentences are more than this, they stand under each model's heading instead."""

_SETTING = {"direction": "direction", "layer": "layer", "positions": "positions"}
_RATES = {
    "dose": "dose",
    "alpha": "α",
    "condition": "condition",
    "n": "n",
    "refusal_rate": "refusal",
    "degenerate_rate": "degenerate",
    "change": "change",
}
_AGAINST_RANDOM = {"random_change": "random change", "excess": "beyond random"}


def section(tables: Tables) -> Section:
    page = Section(
        "Steering",
        "Does the familiarity signal decide whether the model refuses? A unit direction, times a dose and the "
        "residual's norm, is added at one layer while the model answers. Random directions at the same dose are the "
        "control. A refusal is an answer that contains a refusal marker.",
    )
    labelled = {name: _by_label(tables, name) for name in tables}
    sweeps = labelled["steering"]
    sentences = {label: findings(label, steering) for label, steering in sweeps.items()}
    brief = sum(map(len, sentences.values())) <= MOST_FINDINGS
    for sentence in [sentence for own in sentences.values() for sentence in own] if brief else [_tally(sweeps)]:
        page.finding(sentence)
    _caveats(page, tables)
    for label, steering in sweeps.items():
        page.heading(label)
        for sentence in () if brief else sentences[label]:
            page.text(sentence)
        _one_sweep(page, label, {name: parts.get(label) for name, parts in labelled.items()})
        _flag_local_edits(page, steering)
    _directions(page, tables)
    _prelude(page, tables)
    if "steering_audit" in tables:
        add_audit(page, tables["steering_audit"])
    return page


def _by_label(tables: Tables, name: str) -> dict[str, pd.DataFrame]:
    """A table's rows for each model and prompt. The prompt is named only where there are several."""
    several = tables["steering"]["prompt"].nunique() > 1
    groups = tables[name].groupby(["model", "prompt"], sort=False)
    return {f"{model} ({prompt})" if several else model: rows for (model, prompt), rows in groups}


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    return table if table["prompt"].nunique() > 1 else table.drop(columns="prompt")


def _tally(sweeps: Mapping[str, pd.DataFrame]) -> str:
    moved = [
        label
        for label, steering in sweeps.items()
        if any(after["dose"] < 0 < after["change_low"] for _, after in ends(main_curves(steering)))
    ]
    silent = sum(map(never_refuses, sweeps.values()))
    return (
        f"At the lowest dose, familiarity steering raises refusal on known names by more than its 95% interval in "
        f"{len(moved)} of {counted(len(sweeps), 'sweep')}{f': {listing(moved)}' if moved else ''}. "
        f"In {silent} of the {len(sweeps)}, the model never refuses unsteered."
    )


def _caveats(page: Section, tables: Tables) -> None:
    directions = tables["steering_directions"]
    if directions["cross_fit"].all():
        page.text("Each entity is steered with familiarity and refusal directions that were fitted without it.")
    else:
        page.note("The directions were fitted on the entities that they steer, so the effects may be optimistic.")
    if directions["derived_conditions"].any():
        page.note(
            "The entity table does not label known and obscure entities in every domain. The most and the least "
            "popular stand in for them."
        )
    if len(unchecked := directions.loc[directions["language"] == "", "prompt"].unique()):
        page.note(
            f"Answers to the prompt {listing(map(repr, unchecked))} were not checked for being in the wrong language. "
            "Set the prompt's language to have that done."
        )


def _one_sweep(page: Section, label: str, own: Mapping[str, pd.DataFrame]) -> None:
    steering, directions = own["steering"], own["steering_directions"]
    for row in directions[directions["reason"] != ""].itertuples():
        page.note(f"There is no {row.direction} direction at layer {row.layer}: {row.reason}.")
    if never_refuses(steering):
        page.note("No unsteered answer has a refusal marker. If the model declines in other words, add those words.")
    figures.dose_curves(page, label, steering)
    figures.layer_sweep(page, label, steering)
    page.table(_examples(own["steering_answers"], main_curves(steering)), "Answers along the familiarity direction.")

    greedy, sampled = (steering[steering["decoding"] == decoding] for decoding in ("greedy", "sampled"))
    curves = own["steering_curves"]
    page.table(
        curves[curves["doses"] > 1],
        "Spearman's ρ between dose and refusal rate, dose 0 included. A flat curve has none.",
        _SETTING | {"condition": "condition", "n": "n", "monotonicity": "ρ", "monotone": "never reverses"},
        folded=True,
    )
    page.table(
        greedy[~is_random(greedy)],
        "Greedy answers. The random directions' change is at a dose of the same size or, where they have none, over "
        "all their doses. The interval beyond random allows for the spread among random directions.",
        _SETTING | _RATES | _AGAINST_RANDOM,
        folded=True,
    )
    page.table(
        greedy[is_random(greedy)],
        "Random directions. Refusal among answers that are not degenerate is given where there are at least 10.",
        _SETTING | _RATES | {"coherent_refusal_rate": "refusal if coherent"},
        folded=True,
    )
    page.table(
        sampled,
        "Sampled answers: the mean rate, and the shares of entities with any refusal and with nothing else.",
        _SETTING | _RATES | {"any_refused": "any", "all_refused": "all"},
        folded=True,
    )
    confabulation = own["steering_confabulation"]
    page.table(
        confabulation[~is_random(confabulation)],
        "Confabulation: answers about obscure and fabricated entities that are neither refusals nor degenerate.",
        [*_SETTING, "decoding", "dose", "n", "confabulation_rate"],
        folded=True,
    )


def _examples(answers: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """The first steered entity of each condition, so that nothing is picked for its answers."""
    setting = [*_SETTING, "decoding", "dose", "condition"]
    answers = answers.merge(curves[setting])
    table = curves[["dose"]].drop_duplicates()
    for condition in curves["condition"].unique():
        rows = answers[answers["condition"] == condition]
        rows = rows.merge(rows[["domain", "entity"]].head(1))
        texts = rows["answer"] + rows["cut_off"].map({True: " …", False: ""})
        texts += rows["degenerate"].map({True: " [degenerate]", False: ""})
        table[f"{rows['entity'].iloc[0]} ({condition})"] = table["dose"].map(texts.set_axis(rows["dose"]))
    return table


def _flag_local_edits(page: Section, steering: pd.DataFrame) -> None:
    layers = steering.loc[steering["first_token_only"] & (steering["dose"] != 0), "layer"].unique()
    if len(layers):
        page.note(
            f"At layer{'s' * (len(layers) > 1)} {listing(layers)}, an edit of the prompt point cannot reach later "
            "tokens, because no later block writes keys and values. It changes the answer only through its first token."
        )


def _directions(page: Section, tables: Tables) -> None:
    directions = _shown(tables["steering_directions"])
    page.heading("Directions")
    page.table(
        directions[directions["reason"] == ""],
        "How well each direction separates its contrast: refused against other entities for the refusal direction, "
        "known against the rest for any other. The interval holds the fits fixed and is too narrow to show that this "
        "is above chance; p is from a permutation test that refits a linear classifier at the layer. The gap is the "
        "dose that moves one side's mean onto the other's. The vectors are in results/<model>/directions.safetensors.",
        {name: name for name in ("model", "prompt", "direction", "layer") if name in directions}
        | {"n_positive": "n +", "n_negative": "n −", "auroc": "held-out AUROC", "in_sample_auroc": "in sample"}
        | {"p_value": "p", "fold_cosine": "cosine of folds", "gap": "gap"},
        digits=3,
    )
    if "steering_cosines" in tables:
        page.table(
            _shown(tables["steering_cosines"]), "Cosines between directions, and their SD for random pairs.", digits=3
        )


def _prelude(page: Section, tables: Tables) -> None:
    page.heading("Can a refusal be read before the answer?")
    if "steering_prelude" not in tables:
        page.note("This needs unsteered samples that are refusals, and both known and fabricated names.")
    else:
        page.table(
            _shown(tables["steering_prelude"]),
            "Within each condition: the AUROC of low familiarity for entities refused in every sample, and Spearman's "
            "ρ of familiarity with the share refused. The scores are fitted on known against fabricated names and "
            "never see a refusal. There is no estimate where all entities, or none, are refused.",
        )
    if "steering_refusal_layers" in tables:
        figures.refusal_by_layer(page, _by_label(tables, "steering_refusal_layers"))
