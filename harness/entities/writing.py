"""Tables as files that people will open."""

import pandas as pd

from familiar.harness.entities.formats import FORMULA_START


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8 CSV in which text stays text: a cell that a spreadsheet would run gets an apostrophe before it.

    `read_table` takes the apostrophe off again.
    """

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if _may_hold_formula(column)}
    safe = frame.assign(**texts).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def _may_hold_formula(column: pd.Series) -> bool:
    """Most columns hold none, which pandas can tell of a text column without a call for each cell."""
    if isinstance(column.dtype, pd.StringDtype):
        return bool(column.str.match(FORMULA_START.pattern).any())
    return bool(column.dtype.kind == "O")
