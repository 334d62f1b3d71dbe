"""From a column of `read_table`'s text to its meaning: numbers, labels or gold answers."""

import ast
import json
import math
import re
from collections.abc import Mapping
from typing import Literal

import pandas as pd

from familiar.harness.entities.tables import cell_text, normalise_column, place
from familiar.harness.errors import UserError

MISSING_NUMBERS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "\\n"})
STRAY_PUNCTUATION = ".,;:"
"""What a slip of the hand leaves at the end of a label."""

_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}
_LIST_START = re.compile(r"""\[\s*["'\]]""")
_LIST_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*,?""")


def refuse_rows(table: pd.DataFrame, faulty: pd.Series, column: str, cause: str) -> None:
    """Raise for the first `faulty` row, if there is one, quoting its cell in `column`."""
    if faulty.any():
        row = faulty.idxmax()
        text = table.at[row, column]
        raise UserError(f"{place(table, row)}: {column} {f'{text[:80]!r} ' if text else ''}{cause}")


def require_filled(table: pd.DataFrame, column: str) -> None:
    refuse_rows(table, table[column] == "", column, "is empty. Fill it in, or remove the row.")


def column_text(table: pd.DataFrame, column: str) -> pd.Series:
    """Empty cells where the table has no such column."""
    return table[column] if column in table else pd.Series("", index=table.index, dtype=str)


def parse_labels(table: pd.DataFrame, column: str, meanings: Mapping[str, str]) -> pd.Series:
    """Each cell's entry in `meanings`, whatever its letter case and spacing. An empty cell stays empty."""
    cells = column_text(table, column)
    labels = cells.map({text: meanings.get(normalise_column(text)) if text else "" for text in cells.unique()})
    remedy = "Correct it, or rename the column if it means something else."
    refuse_rows(table, labels.isna(), column, f"is not one of {', '.join(meanings)}. {remedy}")
    return labels


def parse_answers(table: pd.DataFrame, column: str) -> pd.Series:
    """Gold strings separated by `|`. A cell may also hold a list, as JSON, Python or NumPy writes one."""
    cells = column_text(table, column)
    answers = cells.map({text: _answers(text) for text in cells.unique()})
    refuse_rows(table, answers.isna(), column, "starts as a list but is not a valid one. Separate answers by |.")
    return answers


def parse_numbers(table: pd.DataFrame, column: str, *, decimal: Literal[".", ","] | None = None) -> pd.Series:
    """Floats, NaN where empty.

    The column as a whole shows which mark is the decimal one. Where it does not (`1,234`), that is an error.
    """
    cells = column_text(table, column)
    texts = [text for text in cells.unique().tolist() if text.lower() not in MISSING_NUMBERS]
    marks = "." if column in table.attrs["numeric"] else decimal or ".,"
    readings = [{text: _number(text, mark) for text in texts} for mark in marks]
    closest = min(readings, key=lambda reading: list(reading.values()).count(None))
    cause = "is not a number in the notation of its column. Correct it, or leave the cell empty."
    refuse_rows(table, cells.isin([text for text in texts if closest[text] is None]), column, cause)
    for reading in readings:
        if None not in reading.values() and reading != closest:
            text = next(text for text in texts if reading[text] != closest[text])
            cause = (
                f"could be {closest[text]:g} or {reading[text]:g}. Write numbers without thousands "
                'separators, or name the decimal mark in the table\'s `decimal` setting ("." or ",").'
            )
            refuse_rows(table, cells == text, column, cause)
    return cells.map(closest).astype(float)


def _answers(text: str) -> str | None:
    if _LIST_START.match(text):
        try:
            text = cell_text(_list(text))
        except (ValueError, SyntaxError):
            return None
    return "|".join(filter(None, map(str.strip, text.split("|"))))


def _list(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:  # NumPy writes no commas, and Python would then join the items into one
        return ast.literal_eval(_LIST_ITEM.sub(r"\1,", text))


def _number(text: str, mark: str) -> float | None:
    text = text.replace("−", "-")
    if not _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\deE{mark}+-]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None
