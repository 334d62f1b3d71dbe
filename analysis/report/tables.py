"""A frame as the cells of a printed table."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.report.words import interval, number, p_number

OPEN_ROWS = 16
"""A longer table starts folded."""
MAX_ROWS = 400
SYMBOLS = {"auroc": "AUROC", "aurc": "AURC", "rho": "ρ", "kappa": "κ", "alpha": "α", "f1": "F1", "sd": "SD"}


class Column(NamedTuple):
    header: str
    cells: list[str]
    numeric: bool


def printed(frame: pd.DataFrame, columns: Mapping[str, str] | Iterable[str] | None, digits: int) -> list[Column]:
    """The chosen columns as text. `x_low` and `x_high` join `x` as its interval."""
    if columns is None:
        bounds = {f"{name}_{end}" for name in frame for end in ("low", "high")}
        columns = [name for name in frame if name not in bounds]
    headers = columns if isinstance(columns, Mapping) else {name: _header(name) for name in columns}
    return [
        Column(header, _cells(frame, name, digits), frame[name].infer_objects().dtype.kind in "iuf")
        for name, header in headers.items()
    ]


def _header(name: str) -> str:
    return " ".join(SYMBOLS.get(word, word) for word in str(name).split("_"))


def _cells(frame: pd.DataFrame, name: str, digits: int) -> list[str]:
    values = frame[name]
    if f"{name}_low" in frame and f"{name}_high" in frame:
        return [interval(*row, digits) for row in zip(values, frame[f"{name}_low"], frame[f"{name}_high"], strict=True)]
    if name == "p" or str(name).endswith("p_value"):
        return [p_number(p) for p in values]
    return [_cell(value, digits) for value in values]


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return number(value, 0)
    if isinstance(value, float | np.floating) or value is None or value is pd.NA:
        return number(value, digits)
    return str(value)
