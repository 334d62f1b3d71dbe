"""The settings of one entity table."""

from typing import Literal

from pydantic import Field

from familiar.harness.entities.limits import MAX_FABRICATED
from familiar.harness.settings import FilePath, Settings, shorthand


class TableSource(Settings):
    """An entity table and how to read it. A bare path stands for `{path: ...}`."""

    path: FilePath
    """A CSV, TSV, Parquet, JSON Lines or xlsx file."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Our name for a column, and the file's: `{entity: name, popularity: population}`."""
    encoding: str = "utf-8"
    """Of a text file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, needed only where the numbers could be read both ways."""
    sheet: str | None = None
    """The sheet's name, needed only where several sheets hold a table."""
    domain: str | None = Field(default=None, min_length=1)
    """The domain of rows that name none."""
    fabricate: int = Field(default=0, ge=0, le=MAX_FABRICATED)
    """How many fabricated rows to generate for each of the table's domains."""

    _bare_path = shorthand("path")
