"""Directions as safetensors files, in and out."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from familiar.harness.errors import UserError
from familiar.harness.settings import nearest
from familiar.jobs.experiments.steering.settings import OwnDirection

_METADATA_KEY = "familiar"


def export(directions: Mapping[str, tuple[int, np.ndarray]], model: str) -> bytes:
    """A file of float32 vectors, given with their layers by tensor name. Its metadata keeps the layers."""
    about = {"model": model, "layers": {name: layer for name, (layer, _) in directions.items()}}
    tensors = {name: np.array(vector, dtype=np.float32) for name, (_, vector) in directions.items()}
    # One key, because safetensors writes several in an order that changes from run to run.
    return save(tensors, metadata={_METADATA_KEY: json.dumps(about)})


def read_direction(name: str, source: OwnDirection) -> pd.DataFrame:
    """One row for each component: its `value` at unit norm, and the `layer` that the file names, or NaN."""
    place = f"steering.directions.{name}: {source.path}"
    try:
        with safe_open(source.path, "pt") as file:  # NumPy has no bfloat16
            key = _choose_tensor(file.keys(), source.tensor, place)
            values = file.get_tensor(key).double().numpy()
            about = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        raise UserError(f"{place} cannot be read as a safetensors file: {error}.") from error
    if values.squeeze().ndim != 1:
        raise UserError(f"{place}: {key!r} has the shape {list(values.shape)}. A direction is one vector.")
    norm = np.linalg.norm(values.squeeze())
    if not (np.isfinite(norm) and norm > 0):
        raise UserError(f"{place}: {key!r} {'is all zeros' if norm == 0 else 'holds NaN or infinity'}.")
    # An exported direction comes back bit for bit, so its answers are found in the store.
    unit = values.squeeze() / (1.0 if abs(norm - 1) < 1e-6 else norm)
    return pd.DataFrame({"value": unit.astype(np.float32), "layer": float(about.get("layers", {}).get(key, np.nan))})


def _choose_tensor(keys: list[str], wanted: str | None, place: str) -> str:
    if wanted is None and len(keys) == 1:
        return keys[0]
    if not keys:
        raise UserError(f"{place} holds no tensor.")
    if wanted is None:
        raise UserError(f"{place} holds {len(keys)} tensors. Name one under `tensor`: {', '.join(keys[:12])}.")
    if wanted not in keys:
        raise UserError(f"{place} has no tensor {wanted!r}. {nearest(wanted, keys)}")
    return wanted
