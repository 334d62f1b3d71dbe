"""From users' tables to the one frame of entities that a study works on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from familiar.harness.entities.columns import (
    STRAY_PUNCTUATION,
    column_text,
    parse_answers,
    parse_labels,
    parse_numbers,
    refuse_rows,
    require_filled,
)
from familiar.harness.entities.earlier import EarlierRun
from familiar.harness.entities.fabrication import fabricate_domains, fabricated_rows
from familiar.harness.entities.limits import MAX_NAME_CHARACTERS, MAX_ROWS
from familiar.harness.entities.source import TableSource
from familiar.harness.entities.strata import deciles
from familiar.harness.entities.tables import normalise_label, place, read_table
from familiar.harness.errors import UserError

COLUMNS = ("entity", "domain", "kind", "popularity", "decile", "condition", "answers", "sitelinks")
DEFAULT_DOMAIN = "entities"
PAPER_POPULARITY = "pageviews_12m"
KINDS = {"real": "real", "fabricated": "fabricated"}
CONDITIONS = {"known": "known", "obscure": "obscure", "fabricated": "fabricated", "unknown_real": "obscure"}


def load_entities(
    sources: Sequence[TableSource],
    *,
    seed: int,
    tokenizers: Callable[[], list[Any]] = list,
    earlier: EarlierRun | None = None,
) -> pd.DataFrame:
    """The entities of all tables in file order, then any generated ones, with `COLUMNS` and the files' other columns.

    A row is identified by (domain, entity); a repeated one is refused. `tokenizers` is called only if names have to
    be matched, which they then are in token count under each. Controls of the `earlier` run stay where they can.
    """
    tables = [_read_source(source) for source in sources]
    entities = _combine(tables)
    _refuse_duplicates(entities, tables)
    # By domain, the table that asks for most controls.
    by_count = sorted(zip(sources, tables, strict=True), key=lambda pair: pair[0].fabricate)
    asking = {domain: source for source, table in by_count if source.fabricate for domain in table["domain"].unique()}
    if not asking:
        return entities
    _check_count(len(entities) + sum(source.fabricate for source in asking.values()))

    before = {domain: earlier.controls(domain, source) for domain, source in asking.items()} if earlier else {}
    kept = earlier.undisturbed(before, entities) if earlier else {}
    controls = fabricated_rows(kept)
    if counts := {domain: source.fabricate for domain, source in asking.items() if domain not in kept}:
        settled = pd.concat([entities, controls])
        matched = fabricate_domains(settled, counts, seed=seed, tokenizers=tokenizers(), earlier=before)
        controls = pd.concat([controls, matched])
    return complete(pd.concat([entities, controls.sort_values("domain", kind="stable")]))


def read_entities(sources: Sequence[TableSource]) -> pd.DataFrame:
    """The rows as the files have them, duplicates included and nothing generated: what an audit needs."""
    return _combine([_read_source(source) for source in sources])


def complete(rows: pd.DataFrame) -> pd.DataFrame:
    """Give rows every one of `COLUMNS`, first and with its type, and fill the gaps of the other columns."""
    others = [name for name in rows if name not in COLUMNS]
    rows = rows.reindex(columns=[*COLUMNS, *others]).reset_index(drop=True)
    for name in ("entity", "domain", "kind", "condition", "answers", *others):
        rows[name] = rows[name].astype(object).fillna("").astype(str)
    rows.attrs = {}
    return rows.fillna({"decile": -1}).astype({"popularity": float, "sitelinks": float, "decile": "int64"})


def _combine(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        raise UserError("No entity table is named. Give at least one under `entities`.")
    _check_count(sum(map(len, tables)))
    rows = pd.concat(tables, keys=range(len(tables)))
    decile = rows["decile"].to_numpy(copy=True)
    popularity = rows["popularity"].to_numpy()
    for domain, members in rows.groupby("domain").indices.items():
        ranked = members[~np.isnan(popularity[members])]
        absent = ranked[np.isnan(decile[ranked])]
        if 0 < len(absent) < len(ranked):
            table, row = rows.index[absent[0]]
            raise UserError(
                f"{place(tables[table], row)} has no decile, though other rows of {domain!r} have. "
                "Fill it in, or remove the column to have all deciles derived from popularity."
            )
        if len(absent):
            decile[ranked] = deciles(popularity[ranked])
    return complete(rows.assign(decile=decile))


def _check_count(count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"The study has {count:,} entities, and the limit is {MAX_ROWS:,}. Split it, or use a sample.")


def _refuse_duplicates(entities: pd.DataFrame, tables: list[pd.DataFrame]) -> None:
    repeated = entities.index[entities.duplicated(["domain", "entity"])]
    if repeated.empty:
        return
    places = [(table, row) for table in tables for row in table.index]
    name, domain = entities.loc[repeated[0], ["entity", "domain"]]
    first = entities.index[(entities["entity"] == name) & (entities["domain"] == domain)][0]
    raise UserError(
        f"{place(*places[repeated[0]])}: {name!r} already occurs in domain {domain!r} ({place(*places[first])}). "
        f"Remove one, or tell them apart with a qualifier. Repeated rows in all: {len(repeated):,}; "
        "`familiar entities check` lists them."
    )


def _read_source(source: TableSource) -> pd.DataFrame:
    table = read_table(
        source.path,
        optional=(*COLUMNS, PAPER_POPULARITY),
        columns=source.columns,
        encoding=source.encoding,
        sheet=source.sheet,
    )
    check_names(table)
    condition = parse_labels(table, "condition", CONDITIONS)
    kind = _kinds(table, condition)
    counted = PAPER_POPULARITY if PAPER_POPULARITY in table and "popularity" not in table else "popularity"
    popularity = _counts(table, counted, source).where(kind == "real")
    _refuse_total_row(table, popularity)
    rows = table.drop(columns=[counted], errors="ignore").assign(
        domain=_domains(table, source),
        kind=kind,
        popularity=popularity,
        decile=_given_deciles(table, popularity, source),
        condition=condition,
        answers=parse_answers(table, "answers"),
        sitelinks=_counts(table, "sitelinks", source).where(kind == "real"),
    )
    rows.attrs = table.attrs
    return rows


def check_names(table: pd.DataFrame) -> None:
    names = table["entity"]
    require_filled(table, "entity")
    too_long = f"is longer than {MAX_NAME_CHARACTERS} characters, which is the limit. Is this the right column?"
    refuse_rows(table, names.str.len() > MAX_NAME_CHARACTERS, "entity", too_long)
    broken = "holds a line break or another control character. Remove it, and look for a stray quotation mark."
    refuse_rows(table, names.str.contains(r"[\x00-\x1f\x7f-\x9f]"), "entity", broken)


def _kinds(table: pd.DataFrame, condition: pd.Series) -> pd.Series:
    given = parse_labels(table, "kind", KINDS)
    implied = condition.replace({"known": "real", "obscure": "real"})
    kind = given.where(given != "", implied)
    contradicted = (implied != "") & (implied != kind)
    refuse_rows(table, contradicted, "kind", "contradicts the row's condition. Correct one of them.")
    if (given == "real").any():  # otherwise the table marks its fabricated rows only
        refuse_rows(table, kind == "", "kind", "is empty. Write real or fabricated, or remove the row if it is a note.")
    return kind.replace("", "real")


def _domains(table: pd.DataFrame, source: TableSource) -> pd.Series:
    cells = column_text(table, "domain")
    domain = cells.map({text: normalise_label(text) for text in cells.unique()})
    if source.domain is None and (domain != "").any():
        refuse_rows(table, domain == "", "domain", "is empty. Fill it in, or remove the row if it is a note.")
    labels = set(domain.unique())
    slips = [label for label in labels if label.endswith(tuple(STRAY_PUNCTUATION)) and label[:-1] in labels]
    cause = "differs from another domain only in punctuation. Spell them alike."
    refuse_rows(table, domain.isin(slips), "domain", cause)
    return domain.replace("", normalise_label(source.domain or DEFAULT_DOMAIN))


def _counts(table: pd.DataFrame, column: str, source: TableSource) -> pd.Series:
    counts = parse_numbers(table, column, decimal=source.decimal)
    refuse_rows(table, counts < 0, column, "is negative. Give the raw count, or leave the cell empty.")
    return counts


def _given_deciles(table: pd.DataFrame, popularity: pd.Series, source: TableSource) -> pd.Series:
    given = parse_numbers(table, "decile", decimal=source.decimal).where(popularity.notna())
    cause = "is not a whole number from 0 (rarest) to 9. Correct it, or remove the column to have deciles derived."
    refuse_rows(table, given.notna() & ~given.isin(range(10)), "decile", cause)
    return given


def _refuse_total_row(table: pd.DataFrame, popularity: pd.Series) -> None:
    """A spreadsheet's sum would otherwise become the most popular entity."""
    above = popularity.iloc[:-1]
    if (above > 0).sum() >= 5 and np.isclose(popularity.iloc[-1], above.sum(), rtol=1e-9):
        raise UserError(
            f"{place(table, table.index[-1])}: the popularity of {table['entity'].iloc[-1]!r} is the sum of the rows "
            "above. Remove the row if it is a total, or move it up if it is an entity."
        )
