"""Tables as files that people will open."""

import pandas as pd

from familiar.harness.entities.formats import FORMULA_START


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8 CSV in which text stays text: a cell that a spreadsheet would run gets an apostrophe before it.

    `read_table` takes the apostrophe off again.
    """

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind == "O"}
    safe = frame.assign(**texts).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n").encode()
