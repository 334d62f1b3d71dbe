"""A reader whose results become one record per sequence."""

from collections import defaultdict

import numpy as np
from torch import Tensor

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.devices import stack
from familiar.harness.engine.forward.paths import Logits
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.rows import Record


class Recorder(Reader):
    def __init__(self, anatomy: Anatomy, sequences: list[Sequence]) -> None:
        self.anatomy = anatomy
        self.sequences = sequences
        self.columns: dict[str, Tensor] = {}
        """[sequences, ...] by column name. The column `finite` says which sequences met no NaN or infinity."""
        self.by_layer: dict[str, list[Tensor]] = defaultdict(list)
        """Columns that grow by one entry for each layer."""

    def finish(self, logits: Logits) -> dict[str, Tensor]:
        """Every column, still on the device."""
        return self.columns | {name: stack(layers) for name, layers in self.by_layer.items()}

    def record(self, sequence: Sequence, values: dict[str, np.ndarray]) -> Record:
        """Turn one sequence's row of each column into its record."""
        return {name: value.item() if value.ndim == 0 else value for name, value in values.items()}

    def check(self, values: Tensor) -> None:
        """Note which sequences are finite in `values` [sequences, ...]. A NaN lasts, so the top layer shows all."""
        finite = values.reshape(len(values), -1).isfinite().all(dim=1)
        if "finite" in self.columns:
            finite &= self.columns["finite"].to(finite.device)
        self.columns["finite"] = finite
