"""The check that a loaded model and tokenizer are the ones that a gate was made for.

A loaded model does not say which revision it is. So the study records a checksum of the weights, and the tokens and
last layer of a few witness prompts, and the loaded model has to give the same.
"""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from familiar.harness.arrays import widen
from familiar.harness.errors import UserError
from familiar.harness.gate.bundle import Bundle
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Prompt, Readouts

if TYPE_CHECKING:
    from familiar.harness.engine import Engine

log = logging.getLogger(__name__)

WITNESSES = ("Lisbon", "Marie Skłodowska-Curie", "Apollo 11", "Varnesk (village)")
EXACT_TOLERANCE, ROUNDED_TOLERANCE = 2e-3, 0.1
"""How far the last layer may move, relative to its norm: in float32 on both sides, and otherwise."""


def witness_rows(model: ModelPin, templates: Mapping[str, str], options: Mapping[str, Any]) -> list[Capture]:
    readouts, template = Readouts(residual=(model.layers,), mlp=None, checksum=True), min(templates.values())
    return [Capture(Prompt.about(name, template, **options), readouts) for name in WITNESSES]


def require_same_model(bundle: Bundle, engine: "Engine") -> None:
    card, pin, model = bundle.card, bundle.card.model, engine.anatomy.model
    config, dtype = model.config.get_text_config(), str(model.dtype).removeprefix("torch.")
    if (config.num_hidden_layers, config.hidden_size) != (pin.layers, pin.width):
        found = f"{config.num_hidden_layers} layers of width {config.hidden_size}, not {pin.layers} of {pin.width}"
        raise _refusal(pin, f"The model given has {found}.")
    records = dict(engine.run(witness_rows(pin, card.templates, card.prompt_options)))
    exact = dtype == pin.dtype == "float32"
    # Merging an adapter changes the checksum, so in float32 the activations vouch for it instead. In bfloat16 they
    # cannot: rounding moves them as far as a similar adapter does.
    if records[0]["checksum"] != card.checksum and not (pin.adapter and exact):
        _other_weights(bundle, dtype)
    if any(tuple(record["prompt_ids"]) != card.witness_ids[row] for row, record in records.items()):
        raise _refusal(pin, "The tokenizer given, or its chat template, turns the gate's question into other tokens.")
    expected = bundle.tensors["witness_states"].astype(float)
    states = np.array([widen(records[row][f"residual.prompt.{pin.layers}"]) for row in sorted(records)])
    distance = np.linalg.norm(states - expected) / np.linalg.norm(expected)
    if not distance <= (EXACT_TOLERANCE if exact else ROUNDED_TOLERANCE):
        raise _refusal(pin, f"The given model's activations differ by {distance:.1%}. Check its adapter and settings.")
    if dtype != pin.dtype:
        log.warning(
            "The study ran this model in %s. In %s, its scores differ from the study's by rounding.", pin.dtype, dtype
        )


def _other_weights(bundle: Bundle, dtype: str) -> None:
    """Refuse the model, unless the bundle's format promised to take an adapter in any form."""
    pin = bundle.card.model
    if pin.adapter is None:
        remedy = "" if dtype in ("float32", "bfloat16") else f" It is in {dtype}: load it in bfloat16 or float32."
        raise _refusal(pin, f"The model given has other weights, or is quantised or adapted.{remedy}")
    if bundle.format > 1:
        form = "in float32" if pin.dtype == "float32" else "with that adapter alone, and without merging it"
        raise _refusal(pin, f"The model given has other weights, or holds them in another form. Load it {form}.")
    log.warning(
        "This gate cannot tell the model's adapter from a similar one. `familiar report` and `familiar gate export` "
        "make one that can."
    )


def _refusal(pin: ModelPin, cause: str) -> UserError:
    adapter = f" with the adapter {pin.adapter.source}" if pin.adapter else ""
    return UserError(
        f"This gate was made for {pin.weights.source} at revision {pin.weights.revision}{adapter}. {cause}"
    )
