"""Figures from a publication, beside the ones that this run has measured."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.report import Section, counted, estimate, number

_MEASURED = {"measured": "", "measured_low": "_low", "measured_high": "_high"}


def compare(publication: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], protocol: str) -> pd.DataFrame:
    """One row for each published figure. `publication` holds the settings of a study's `compare_with`."""
    other_protocol = ""
    if publication["protocol"] not in (None, protocol):
        other_protocol = f"The figures come from the {publication['protocol']} protocol, and this run is {protocol}."
    rows = []
    for figures in publication["figures"]:
        by = figures["by"]
        for row in figures["rows"]:
            labels, numbers = dict(zip(by, row, strict=False)), [float(cell) for cell in row[len(by) :]]
            rows.append(
                {
                    "figure": figures["title"],
                    "row": ", ".join(f"{key} {text}" if _is_number(text) else text for key, text in labels.items()),
                    "published": np.nan if len(numbers) == 2 else numbers[0],
                    "published_low": numbers[-2] if len(numbers) > 1 else np.nan,
                    "published_high": numbers[-1] if len(numbers) > 1 else np.nan,
                    **_look_up(tables, figures["table"], figures["column"], figures["where"] | labels),
                    "no_replication": " ".join(filter(None, (figures["no_replication"], other_protocol))),
                }
            )
    table = pd.DataFrame(rows).astype({"n": "Int64"})
    bounds = table["measured_low"] - 1e-9, table["measured_high"] + 1e-9
    comparable = table[["published", *_MEASURED]].notna().all(axis=1) & (table["no_replication"] == "")
    return table.assign(
        difference=table["measured"] - table["published"],
        inside=table["published"].between(*bounds).astype("boolean").where(comparable),
        source=publication["source"],
    )


def _look_up(tables: Mapping[str, pd.DataFrame], name: str, column: str, where: Mapping[str, str]) -> dict[str, Any]:
    absent = dict.fromkeys((*_MEASURED, "n"), np.nan)
    if name not in tables:
        return absent | {"missing": f"the run has no table {name}"}
    rows = tables[name]
    if unknown := [key for key in (column, *where) if key not in rows]:
        return absent | {"missing": f"{name} has no column {unknown[0]}"}
    if rows[column].infer_objects().dtype.kind not in "iuf":
        return absent | {"missing": f"{column} holds no numbers"}
    for key, text in where.items():
        rows = rows[_equals(rows[key], text)]
        if rows.empty:
            return absent | {"missing": f"no result for {key} {text}"}
    if len(rows) > 1:
        return absent | {"missing": f"{len(rows)} rows of {name} match"}
    found = rows.iloc[0]
    values = {ours: found.get(column + end) for ours, end in _MEASURED.items()} | {"n": found.get("n")}
    values = {key: np.nan if pd.isna(value) else float(value) for key, value in values.items()}
    return values | {"missing": "it could not be estimated" if np.isnan(values["measured"]) else ""}


def _equals(values: pd.Series, text: str) -> np.ndarray:
    if values.dtype.kind in "iuf" and _is_number(text):
        return np.asarray(np.isclose(values.to_numpy(float, na_value=np.nan), float(text), rtol=1e-6, atol=0))
    return np.asarray(values.astype(str) == (text.capitalize() if values.dtype.kind == "b" else text))


def _is_number(text: str) -> bool:
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))


def section(tables: Mapping[str, pd.DataFrame]) -> Section:
    table = tables["published"]
    page = Section(
        "Beside the published figures",
        f"The published figures are those of {table['source'].iloc[0]}. Each stands beside this run's measurement.",
    )
    _add_findings(page, table)
    for note in tables["published_notes"]["note"]:
        page.note(note)
    for title, rows in table.groupby("figure", sort=False):
        page.heading(str(title))
        if reason := rows["no_replication"].iloc[0]:
            page.note(f"This is no replication. {reason}")
        shown = rows.assign(stated=[_stated(row) for _, row in rows.iterrows()])
        headers = {"row": "", "stated": "published", "measured": "measured", "n": "n", "difference": "difference"}
        headers |= {"inside": "published value inside the interval", "missing": "not measured"}
        used = {name: header for name, header in headers.items() if (shown[name].notna() & shown[name].ne("")).any()}
        page.table(shown, "Published and measured", used, digits=3)
    return page


def _add_findings(page: Section, table: pd.DataFrame) -> None:
    compared = table[table["inside"].notna()]
    if len(compared):
        worst = compared.loc[compared["difference"].abs().idxmax()]
        page.finding(
            f"Of {counted(len(compared), 'published figure')} that this run measured again, {compared['inside'].sum()} "
            f"lie inside the measured 95% interval. The largest difference is in “{worst['figure']}”, {worst['row']}: "
            f"{estimate(worst, 'measured', 3)} here, and {number(worst['published'], 3)} as published."
        )
    if len(others := table[table["no_replication"] != ""]):
        page.finding(
            f"For {counted(len(others), 'figure')}, this run is no replication. "
            + " ".join(others["no_replication"].unique())
        )
    if missing := int((table["missing"] != "").sum()):
        page.finding(f"This run has no counterpart to {missing:,} of the {counted(len(table), 'published figure')}.")


def _stated(row: pd.Series) -> str:
    if np.isnan(row["published"]):
        return f"{number(row['published_low'], 3)} to {number(row['published_high'], 3)}"
    return estimate(row, "published", 3)
