"""Finding where a NaN began. The passes themselves only notice that there is one."""

from dataclasses import replace

import numpy as np
import torch

from familiar.harness.engine.forward.paths import Path
from familiar.harness.engine.forward.reader import Reader, Take
from familiar.harness.engine.forward.sequence import Selection, Sequence
from familiar.harness.engine.prompts import describe
from familiar.harness.errors import NonFiniteError


class _FirstFault(Reader):
    sites = ("residual",)

    def __init__(self, sequence: Sequence) -> None:
        self.selections = (Selection(0, np.arange(len(sequence.tokens))),)
        self.place: str | None = None

    def read(self, site: str, layer: int, take: Take) -> None:
        if self.place is None and not take(self.selections[0]).isfinite().all():
            self.place = f"layer {layer}"


@torch.inference_mode()
def locate_fault(path: Path, suspects: list[Sequence]) -> NonFiniteError:
    """Run each suspect alone, since one row's NaN can spread to the rows that share a prefix with it."""
    culprit, place = suspects[0], "a layer that is finite when the row runs alone"
    for suspect in suspects:
        reader = _FirstFault(suspect)
        [(_, logits)] = path.forward([replace(suspect, computed=0, memory=None)], reader)
        if reader.place or not logits.max().isfinite():
            culprit, place = suspect, reader.place or f"the logits, after layer {path.anatomy.layers}"
            break
    edited = " under an intervention" if culprit.edits else ""
    return NonFiniteError(f"NaN or infinity at {place} for row {culprit.index}, {describe(culprit.prompt)}{edited}.")
