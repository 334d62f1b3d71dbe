"""Each layer's SAE, published or trained. SAE files are opened only inside derived items, whose results are stored,
so a finished run needs them no more."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.harness.errors import UserError
from familiar.harness.keys import digest, seed_from
from familiar.harness.pins import ModelPin
from familiar.harness.sae import Sae, SaeFile, SaeSource, SaeTraining, locate, train_sae
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Tables

if TYPE_CHECKING:
    from familiar.jobs.context import Context
    from familiar.jobs.study import Study

TRAINED_LAYERS = 8

Dictionary = Sae | SaeFile
"""What a task is given: a trained SAE itself, or where a published one is."""


def opened(dictionary: Dictionary, width: int) -> Sae:
    return dictionary.load(width) if isinstance(dictionary, SaeFile) else dictionary


def pin_folders(study: "Study") -> Tables:
    """A folder is hashed at every start, so that new weights are noticed. One that is gone keeps its earlier pin."""
    settings = study.latents
    present = [source for source in settings.saes.values() if source.path and os.path.isdir(source.path)]
    return {_input_name(source, settings.layers): _pin(source, settings.layers)["files"] for source in present}


def check_folders(context: "Context") -> None:
    settings = context.study.latents
    for source in settings.saes.values():
        if source.path and _input_name(source, settings.layers) not in context.inputs:
            raise UserError(f"latents.saes: the folder {source.path} does not exist.")


async def published(context: "Context", model: ModelPin) -> dict[int, SaeFile | None]:
    """The layers to search, each with its SAE, or with None where one is to be trained."""
    settings = context.study.latents
    source = settings.saes.get(model.name)
    if source is None:
        spaced = np.linspace(1, model.layers - 1, TRAINED_LAYERS).round().astype(int).tolist()
        return dict.fromkeys(sorted(settings.layers or spaced))
    if source.path:
        pins = context.inputs[_input_name(source, settings.layers)]
    else:
        pins = (await context.derive(_pin, source, settings.layers, version=1))["files"]
    files = {row["layer"]: SaeFile(**row) for row in pins.to_dict("records") if 0 < row["layer"] < model.layers}
    if not files:
        raise UserError(f"latents.saes: {model.name} has no SAE for any of its layers 1 to {model.layers - 1}.")
    return dict(files)


async def trained(context: "Context", layer: int, sources: Sequence[tuple[Records, str]]) -> Sae:
    """An SAE fitted to the states of each (records, point) in `sources`."""
    training, seed = context.study.latents.training, context.study.seed
    return Sae(**await context.derive(_train, sources, layer, training, seed, version=1))


def _input_name(source: SaeSource, layers: Sequence[int] | None) -> str:
    return f"latents.saes.{digest(source, layers)[:16]}"


def _pin(source: SaeSource, layers: Sequence[int] | None) -> Tables:
    return {"files": pd.DataFrame([asdict(file) for file in locate(source, layers)])}


def _train(sources: Sequence[tuple[Records, str]], layer: int, training: SaeTraining, seed: int) -> dict[str, Any]:
    sae = train_sae([records.residual(layer, point) for records, point in sources], training, seed_from(seed, layer))
    return {name: getattr(sae, name) for name in ("encoder", "bias", "decoder", "decoder_bias")}
