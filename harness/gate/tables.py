"""The tables that users give to a gate: names to score, and rows to calibrate on."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from familiar.harness.entities import normalise_label, place, read_table
from familiar.harness.entities.loading import check_names
from familiar.harness.errors import UserError

_TRUTH = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0", "0.0"), False
)


def read_names(path: str | Path, domain: str | None, encoding: str, also: Sequence[str] = ()) -> pd.DataFrame:
    """`entity`, `domain` (empty where there is none) and the columns `also`, as text."""
    table = read_table(path, required=("entity", *also), optional=("domain",), encoding=encoding)
    check_names(table)
    table["domain"] = [normalise_label(own or domain or "") for own in table.get("domain", [""] * len(table))]
    return table


def read_calibration(path: str | Path, domain: str | None, encoding: str) -> pd.DataFrame:
    """As `read_names`, with a boolean `incorrect`."""
    table = read_names(path, domain, encoding, also=("incorrect",))
    incorrect = table["incorrect"].str.lower().map(_TRUTH)
    if incorrect.isna().any():
        row = incorrect.isna().idxmax()
        raise UserError(
            f"{place(table, row)}: incorrect is {table.at[row, 'incorrect'][:80]!r}. Write true or false, yes or no, "
            "or 1 or 0, and remove the rows that the model refused or that have no verdict."
        )
    return table.assign(incorrect=incorrect.astype(bool))
