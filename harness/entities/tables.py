"""The one reader of users' tables: any supported format, as people save it, into cells of text."""

import datetime
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from familiar.harness.entities import formats
from familiar.harness.entities.formats import Row
from familiar.harness.entities.limits import MAX_COLUMNS
from familiar.harness.errors import UserError

HEADER_SEARCH_ROWS = 50
DELIMITERS = ",;\t|"
NO_DELIMITER = "\0"
"""For a table of one column, whose cells may hold commas without being quoted."""
INVISIBLE = "\ufeff\u200b"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*")


def normalise_label(label: str) -> str:
    """A domain or another label, without regard to letter case, full-width forms and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", cell_text(label)).lower().split())


def normalise_column(name: Any) -> str:
    """`Birth year` and ` birth-year ` are both `birth_year`."""
    return re.sub(r"[ -]+", "_", normalise_label(name))


def cell_text(value: Any) -> str:
    """A cell as NFC text without outer spaces. A list becomes its items joined by `|`."""
    match value:
        case str():
            return unicodedata.normalize("NFC", value.strip().strip(INVISIBLE).strip())
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
        case list():
            return "|".join(map(cell_text, value))
        case dict():
            return json.dumps(value, ensure_ascii=False, default=str)
        case bytes():
            return cell_text(value.decode())
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value)


def place(table: pd.DataFrame, row: Any) -> str:
    """Where a row of `read_table`'s result stands in its file, for a message."""
    return f"{table.attrs['path']}, row {row}"


def read_table(
    path: str | Path,
    *,
    required: Sequence[str] = ("entity",),
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Parquet, JSON Lines, a JSON array or xlsx into a frame of text, indexed by the file's row numbers.

    The header is the row near the top that holds every `required` column and most `optional` ones; whatever
    stands above it is a title. `columns` maps our names to the file's. Names are normalised, empty rows are
    dropped, an empty cell is `""`, and nothing is converted: see `columns.py`.
    """
    path = Path(path)
    renamed = {normalise_column(ours): normalise_column(theirs) for ours, theirs in (columns or {}).items()}
    wanted = _Header(
        required=frozenset(renamed.get(name, name) for name in required) | frozenset(renamed.values()),
        optional=frozenset(optional),
    )
    try:
        table = _read(path, wanted, encoding, sheet)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeError as error:
        raise UserError(f"{path} holds a cell that is not valid text ({error}).") from None
    displaced = {name: f"original_{name}" for name in renamed if name in table and name not in renamed.values()}
    kept = table.drop(columns=list(renamed.values())).rename(columns=displaced)
    kept = kept.assign(**{ours: table[theirs] for ours, theirs in renamed.items()})
    numeric = table.attrs["numeric"]
    kept.attrs = {"path": str(path), "numeric": [name for name in kept if renamed.get(name, name) in numeric]}
    return kept


@dataclass(frozen=True)
class _Header:
    required: frozenset[str]
    optional: frozenset[str]

    def fit(self, row: Row) -> tuple[bool, int, int, int]:
        """Larger for a better candidate: complete, then most known names, then highest up, then widest."""
        names = set(map(normalise_column, row[1][:MAX_COLUMNS])) - {""}
        complete = bool(names) and self.required <= names
        known = len(names & (self.required | self.optional))
        return complete, known, -row[0] if names else -(2**31), len(names)

    def best(self, rows: Iterable[Row]) -> Row:
        return max(rows, key=self.fit, default=(1, []))


def _read(path: Path, wanted: _Header, encoding: str, sheet: str | None) -> pd.DataFrame:
    formats.check_size(path, size=path.stat().st_size)
    match path.suffix.lower():
        case ".parquet" | ".pq":
            rows = formats.parquet_rows(path)
            return _frame(path, wanted, next(rows), rows)
        case ".jsonl" | ".ndjson" | ".json" as suffix:
            records = formats.json_records(path, formats.read_text(path, encoding), lines=suffix != ".json")
            return _from_records(path, wanted, records)
        case ".xlsx" | ".xlsm":
            with formats.open_workbook(path) as sheets:
                return _from_sheets(path, wanted, sheets, sheet)
        case ".xls" | ".ods" | ".numbers" | ".gz" | ".zip" as suffix:
            raise UserError(f"{path}: {suffix} files are not read. Use CSV, TSV, Parquet, JSON Lines or xlsx.")
    return _from_delimited(path, wanted, formats.read_text(path, encoding))


def _from_delimited(path: Path, wanted: _Header, text: str) -> pd.DataFrame:
    top = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    # Lines are tried one by one, so that a stray quotation mark in a title cannot swallow the header.
    headers = {
        delimiter: wanted.best(
            (number, cells)
            for number, line in enumerate(top, 1)
            for _, cells in formats.delimited_rows(path, line[:100_000], delimiter, strict=False)
        )
        for delimiter in DELIMITERS
    }
    delimiter = max(headers, key=lambda candidate: (wanted.fit(headers[candidate]), len(headers[candidate][1])))
    number, names = headers[delimiter]
    body = "\n" * (number - 1) + text.split("\n", number - 1)[-1]
    rows = islice(formats.delimited_rows(path, body, delimiter if len(names) > 1 else NO_DELIMITER), number - 1, None)
    return _frame(path, wanted, next(rows, (1, [])), _until_fence(path, rows))


def _until_fence(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    """A table copied from Markdown ends in a code fence. The opening one has passed for a title."""
    for number, cells in rows:
        if len(cells) != 1 or not _FENCE.fullmatch(cells[0]):
            yield number, cells
        elif any(cell.strip() for _, below in rows for cell in below):
            raise UserError(f"{path}, row {number}: text follows this code fence. Remove whatever is not the table.")


def _from_records(path: Path, wanted: _Header, records: list[tuple[int, dict[str, Any]]]) -> pd.DataFrame:
    spelled = {key: normalise_column(key) for key in dict.fromkeys(key for _, record in records for key in record)}
    names = list(dict.fromkeys(spelled.values()))

    def rows() -> Iterator[Row]:
        for number, record in records:
            cells = {spelled[key]: value for key, value in record.items()}
            if len(cells) < len(record):
                raise UserError(f"{path}, row {number}: two keys differ only in case or spacing. Rename one.")
            yield number, [cells.get(name) for name in names]

    return _frame(path, wanted, (1, names), rows())


def _from_sheets(path: Path, wanted: _Header, sheets: dict[str, Iterator[Row]], sheet: str | None) -> pd.DataFrame:
    titles = [title for title in sheets if sheet is None or normalise_label(title) == normalise_label(sheet)]
    if not titles:
        raise UserError(f"{path} has no sheet {sheet!r}. Its sheets are: {', '.join(sheets)}.")
    tops = {title: list(islice(sheets[title], HEADER_SEARCH_ROWS)) for title in titles}
    headers = {title: wanted.best(top) for title, top in tops.items()}
    if len(fitting := [title for title in titles if wanted.fit(headers[title])[0]]) > 1:
        raise UserError(
            f"{path} has a table on several sheets ({', '.join(fitting)}). Choose one with the table's `sheet` setting."
        )
    title = max(titles, key=lambda title: wanted.fit(headers[title]))
    return _frame(path, wanted, headers[title], chain(tops[title][headers[title][0] :], sheets[title]))


def _frame(path: Path, wanted: _Header, header: Row, rows: Iterable[Row]) -> pd.DataFrame:
    if len(header[1]) > MAX_COLUMNS:
        raise UserError(f"{path} has more than {MAX_COLUMNS:,} columns, which is the limit. Remove unused ones.")
    names = [normalise_column(cell) for cell in header[1]]
    if missing := sorted(wanted.required - set(names)):
        found = ", ".join(repr(name[:40]) for name in names[:20] if name) or "nothing"
        raise UserError(
            f"{path} has no column {missing[0]!r}; the likeliest header holds {found}. Add a header row that names "
            "it, or say which column to use in the table's `columns` setting, as in `columns: {entity: name}`."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{path}, row {header[0]}: the column {repeated[0]!r} occurs twice. Rename or remove one.")
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    names = names[:width]
    named = [index for index, name in enumerate(names) if name]
    kept: dict[int, list[str]] = {}
    numeric = set(named)
    for number, values in rows:
        cells = [cell_text(value) for value in values] + [""] * (width - len(values))
        if any(cells[len(header[1]) :]):
            raise UserError(
                f"{path}, row {number} has more cells than the header has columns. "
                "Put quotation marks around a cell that holds the separator, or name the extra column."
            )
        if not any(cells[index] for index in named) or (len(named) > 1 and _repeats_header(cells, names, named[0])):
            continue
        numeric -= {index for index in numeric if cells[index] and not isinstance(values[index], int | float | Decimal)}
        kept[number] = cells[:width]
        formats.check_size(path, rows=len(kept))
    if not kept:
        raise UserError(f"{path} has no rows below its header.")
    table = pd.DataFrame(list(kept.values()), index=list(kept), columns=names, dtype=str).iloc[:, named]
    table.attrs = {"numeric": [names[index] for index in numeric]}
    return table


def _repeats_header(cells: list[str], names: list[str], first: int) -> bool:
    """As where two files were pasted together."""
    return len(cells[first]) == len(names[first]) and all(
        normalise_column(cell) == name for cell, name in zip(cells, names, strict=False)
    )
