"""Each file format as numbered rows of cells, before anything is known about their meaning."""

import csv
import io
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.parquet as pq

from familiar.harness.entities.limits import MAX_ROWS, MAX_TABLE_BYTES
from familiar.harness.errors import UserError

Row = tuple[int, list[Any]]
"""The row's number as an editor or a spreadsheet shows it, and its cells."""

FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
"""Text that starts so is written to CSV after an apostrophe, as spreadsheets would otherwise run it."""


def check_size(path: Path, *, rows: int = 0, size: int = 0) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. Use a sample of it.")
    if size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path} holds more than {MAX_TABLE_BYTES // 2**20} MiB, which is the limit. Remove columns or rows."
        )


def read_text(path: Path, encoding: str) -> str:
    remedy = "Save it as UTF-8, or name its encoding in the table's `encoding` setting (cp1250, cp1252, utf-16, ...)."
    try:
        text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise UserError(f"{path}, row {line}: this is not {encoding} text. {remedy}") from None
    except LookupError:
        raise UserError(f"{path}: there is no text encoding called {encoding!r}. {remedy}") from None
    if "\0" in text:
        raise UserError(f"{path} holds zero bytes, so it is not {encoding} text. {remedy}")
    check_size(path, rows=text.count("\n") - 1)
    return text


def delimited_rows(path: Path, text: str, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            yield number, [cell[1:] if cell[:1] == "'" and FORMULA_START.match(cell) else cell for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number}: a quotation mark is unmatched, or a cell is too long ({error}). "
            'Quote the whole cell and double the marks inside it, as in """Weird Al"" Yankovic".'
        ) from None


def json_records(path: Path, text: str, *, lines: bool) -> list[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file, or of a JSON array."""

    def parse(document: str, first_line: int) -> Any:
        try:
            return json.loads(document)
        except (ValueError, RecursionError) as error:
            number = first_line + getattr(error, "lineno", 1) - 1
            raise UserError(f"{path}, row {number}: not valid JSON ({getattr(error, 'msg', error)}).") from None

    if lines:
        records = [(number, parse(line, number)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    elif isinstance(array := parse(text, 1), list):
        records = list(enumerate(array, 1))
    else:
        raise UserError(f"{path} must hold a JSON array with one object per row.")
    check_size(path, rows=len(records))
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f'{path}, row {number}: expected a JSON object, such as {{"entity": "Paris"}}.')
    return records


def parquet_rows(path: Path) -> Iterator[Row]:
    """The column names as row 0, then the rows."""
    try:
        with pq.ParquetFile(path) as file:
            groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
            check_size(path, rows=file.metadata.num_rows, size=sum(group.total_byte_size for group in groups))
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
    yield 0, table.column_names
    yield from enumerate(map(list, zip(*(column.to_pylist() for column in table.columns), strict=True)), 1)


@contextmanager
def open_workbook(path: Path) -> Iterator[dict[str, Iterator[Row]]]:
    """The rows of every sheet, read as they are asked for."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, size=sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles and drawings
            closing(openpyxl.load_workbook(path, read_only=True)) as typed,
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as computed,
        ):
            yield {sheet.title: _sheet_rows(path, sheet, computed[sheet.title]) for sheet in typed.worksheets}
    except (zipfile.BadZipFile, zlib.error, ParseError, EOFError, LookupError, RuntimeError, ValueError) as error:
        raise UserError(f"{path} is not a readable xlsx workbook ({error}). Save it again as .xlsx or CSV.") from None


def _sheet_rows(path: Path, typed: Any, computed: Any) -> Iterator[Row]:
    for sheet in typed, computed:
        sheet.reset_dimensions()  # some programs record too small a range
    # A file holds a formula and its value, but openpyxl gives one at a time. Most sheets need no second pass.
    second_pass = enumerate(computed.iter_rows(), 1)
    for number, cells in enumerate(typed.iter_rows(), 1):
        results = cells
        if any(cell.data_type == "f" for cell in cells):
            results = next(row for reached, row in second_pass if reached == number)
        for cell, result in zip(cells, results, strict=True):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise UserError(
                    f"{path}, row {number}: cell {cell.coordinate} is a formula that was never calculated. "
                    "Open the workbook in a spreadsheet and save it, or store the cell as text."
                )
        yield number, [result.value for result in results]
