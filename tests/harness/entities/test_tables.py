import csv
import io
import json
import re
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from familiar.harness.entities import formats, read_table
from familiar.harness.entities.columns import parse_numbers
from familiar.harness.entities.writing import csv_bytes
from familiar.harness.errors import UserError

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
AWKWARD = ["NA", "Nan", "null", "None", "1984", "007", "1e5", "{x}", "TRUE", "=1+1", "<b>", 'a"b', "a,b;c|d", "Łódź"]
texts = st.sampled_from(AWKWARD) | st.text("abcXYŁóź東 019,;|\"'.{}<>=-@\\", min_size=1, max_size=12).filter(
    lambda text: text == text.strip() and not text.startswith("'")
)
tables = st.lists(st.tuples(texts, texts | st.just("")), min_size=1, max_size=6)


def save(path, header, rows, *, above=(), delimiter=",", encoding="utf-8", newline="\n"):
    """Write the rows in the format of the path's suffix."""
    if path.suffix == ".parquet":
        pd.DataFrame(rows, columns=header).to_parquet(path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (*above, header, *rows):
            book.active.append(row)
        for cell in (cell for row in book.active for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
        book.save(dated := io.BytesIO())
        with zipfile.ZipFile(dated) as source, zipfile.ZipFile(path, "w") as undated:  # the same bytes in every run
            for name in sorted(set(source.namelist()) - {"docProps/core.xml"}):
                undated.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    elif path.suffix == ".jsonl":
        lines = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
        path.write_bytes(newline.join(lines).encode(encoding))
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows([*above, header, *rows])
        path.write_bytes(text.getvalue().encode(encoding))
    return path


def written(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"])
@settings(seeded, max_examples=30)
@given(rows=tables, data=st.data())
def test_a_table_saved_in_any_manner_reads_as_the_clean_one(tmp_path, suffix, rows, data):
    def either(*choices):
        return data.draw(st.sampled_from(choices))

    form, padding = either("NFC", "NFD"), either("", " ", "\u00a0")
    cells = [[padding + unicodedata.normalize(form, cell) + padding for cell in row] for row in rows]
    cells.insert(either(0, 1, len(cells)), ["", ""])
    path = save(
        tmp_path / f"t{suffix}",
        either(["entity", "birth_year"], [" Entity ", "Birth year"], ["ENTITY", "birth-year "]),
        cells,
        above=either([], [["Writers, by entity; 2026"], []], [[], ["Draft", "x", "y"]]),
        delimiter="\t" if suffix == ".tsv" else either(",", ";"),
        encoding=either("utf-8", "utf-8-sig"),
        newline=either("\n", "\r\n", "\r"),
    )
    table = read_table(path, optional=["birth_year"])
    assert list(table) == ["entity", "birth_year"]
    assert list(table.itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet", ".xlsx"])
@settings(seeded, max_examples=25)
@given(start=st.integers(0, 10_000), length=st.integers(0, 30), noise=st.binary(max_size=8))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, suffix, start, length, noise):
    path = tmp_path / f"t{suffix}"
    if suffix == ".json":
        content = json.dumps([{"entity": name} for name in AWKWARD]).encode()
    else:
        content = save(path, ["entity", "n"], [[name, 1] for name in AWKWARD]).read_bytes()
    start %= len(content)
    for removed in length, len(noise):
        path.write_bytes(content[:start] + noise + content[start + removed :])
        try:
            assert "entity" in read_table(path)
        except UserError as error:
            assert str(path) in str(error)


@settings(seeded, max_examples=60)
@given(
    cents=st.lists(st.integers(0, 10**12), min_size=1, max_size=5),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", ".")]),
)
def test_numbers_read_the_same_in_every_notation(tmp_path, cents, marks):
    notation = str.maketrans({",": marks[0], ".": marks[1]})
    rows = [["x", f"{value / 100:,.2f}".translate(notation)] for value in cents]
    table = read_table(save(tmp_path / "t.csv", ["entity", "n"], rows, delimiter=";"))
    assert parse_numbers(table, "n").tolist() == [value / 100 for value in cents]


@settings(seeded, max_examples=50)
@given(names=st.lists(texts | st.sampled_from(["'=x", "''-1", "'t Zand", "+44", "@home"]), min_size=1, max_size=6))
def test_written_csv_holds_no_formula_and_reads_back_unchanged(tmp_path, names):
    content = csv_bytes(pd.DataFrame({"entity": names, "score": -1.5}))
    _, *rows = csv.reader(io.StringIO(content.decode()))
    assert all(name[0] not in "=+-@" and score == "-1.5" for name, score in rows)
    assert read_table(written(tmp_path, content))["entity"].tolist() == names


def test_a_number_that_reads_two_ways_needs_the_decimal_setting(tmp_path):
    table = read_table(written(tmp_path, "entity;n\na;12\nb;1,234\n"))
    with pytest.raises(UserError, match=r"t\.csv, row 3: n '1,234' could be 1234 or 1\.234"):
        parse_numbers(table, "n")
    assert parse_numbers(table, "n", decimal=",").tolist() == [12, 1.234]
    assert parse_numbers(table, "n", decimal=".").tolist() == [12, 1234]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".xlsx"])
def test_typed_numbers_are_never_ambiguous(tmp_path, suffix):
    table = read_table(save(tmp_path / f"t{suffix}", ["entity", "n"], [[1984, 1.234]]))
    assert table["entity"].tolist() == ["1984"]
    assert parse_numbers(table, "n", decimal=",").tolist() == [1.234]


def test_one_column_may_hold_commas(tmp_path):
    assert read_table(written(tmp_path, "entity\nSalem, Oregon\n"))["entity"].tolist() == ["Salem, Oregon"]


@pytest.mark.parametrize("lines", ["entity\nOslo\nLima", "entity,n\nOslo,1\nLima,2"])
def test_a_code_fence_is_no_row(tmp_path, lines):
    assert read_table(written(tmp_path, f"```csv\n{lines}\n```\n\n"))["entity"].tolist() == ["Oslo", "Lima"]
    with pytest.raises(UserError, match="row 5: text follows this code fence"):
        read_table(written(tmp_path, f"```\n{lines}\n```\nHope this helps!"))


def test_a_formula_is_read_as_its_stored_value(tmp_path):
    book = openpyxl.Workbook()
    for row in ["entity", "n"], ["a", 1], ["b", "=1+1"], [], ["c", 3], ["d", "=2+2"]:
        book.active.append(row)
    book.save(tmp_path / "never.xlsx")
    with pytest.raises(UserError, match="row 3: cell B3 is a formula that was never calculated"):
        read_table(tmp_path / "never.xlsx")
    with zipfile.ZipFile(tmp_path / "never.xlsx") as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as saved:
        for name in source.namelist():
            calculated = re.sub(rb"\+(\d)</f><v\s*(/>|></v>)", rb"+\1</f><v>\g<1>0</v>", source.read(name))
            saved.writestr(name, calculated)
    assert read_table(tmp_path / "t.xlsx")["n"].to_dict() == {2: "1", 3: "10", 5: "3", 6: "20"}


def test_other_column_names_and_encodings_are_settings(tmp_path):
    path = written(tmp_path, "Nazwa;entity\nŁódź;Q580\n".encode("cp1250"))
    with pytest.raises(UserError, match=r"row 2: this is not utf-8 text.*`encoding`"):
        read_table(path)
    table = read_table(path, columns={"entity": "nazwa"}, encoding="cp1250")
    assert table.to_dict("records") == [{"entity": "Łódź", "original_entity": "Q580"}]


def test_a_workbook_with_two_tables_needs_the_sheet_setting(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for sheet, column in {"Notes": "remark", "Old": "entity", "New": "entity"}.items():
            pd.DataFrame({column: [sheet]}).to_excel(book, sheet_name=sheet, index=False)
    with pytest.raises(UserError, match=r"several sheets \(Old, New\)"):
        read_table(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", sheet="new")["entity"].tolist() == ["New"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "Title\n\nentity,n\na,1\nSalem, Oregon,2\n", "row 5 has more cells"),
        ("t.csv", 'entity,n\n"a,1\nb,2\n', "row 2: a quotation mark is unmatched"),
        ("t.csv", "entity,Entity\na,b\n", "'entity' occurs twice"),
        ("t.csv", "name,n\na,1\n", "no column 'entity'.*'name', 'n'"),
        ("t.csv", "entity\n", "no rows"),
        ("t.csv", "entity," + ",".join(map(str, range(1000))), "more than 1,000 columns"),
        ("t.jsonl", '{"entity": "a"}\n{"entity": \n', "row 2: not valid JSON"),
        ("t.jsonl", '{"entity": "\\ud800"}', "not valid text"),
        ("t.xls", "", "not read"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named_with_their_place(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_table(written(tmp_path, content, name))


def test_oversized_files_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="more than 1,000,000 rows"):
        read_table(written(tmp_path, 'entity\n"' + "a\n" * 1_000_001))
    monkeypatch.setattr(formats, "MAX_TABLE_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 2**21)
    with pytest.raises(UserError, match="more than 1 MiB"):
        read_table(tmp_path / "t.xlsx")
