"""The `compare_with` block of a study: figures from a publication, and where the results hold their counterparts."""

import math
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from familiar.harness.settings import Settings, Several, beside_file, load_settings


class Figures(Settings):
    """Published values of one column of one result table."""

    title: str
    table: str
    column: str
    where: dict[str, str] = Field(default_factory=dict)
    """Columns of that table, and the value that they have for all these figures."""
    by: Several[str] = ()
    """The columns that tell the figures apart."""
    rows: tuple[tuple[str, ...], ...] = Field(min_length=1)
    """The values of `by`, and then a value, or a value and its interval, or the two ends of a range."""
    no_replication: str = ""
    """Why the study does not measure the same thing, if it does not."""

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for row in self.rows:
            try:
                numbers = [float(cell) for cell in row[len(self.by) :]]
            except ValueError:
                numbers = []
            if not (1 <= len(numbers) <= 3 and all(map(math.isfinite, numbers))):
                raise ValueError(
                    f"the row [{', '.join(row)}] must hold {len(self.by)} value(s) for `by`, and then 1 to 3 numbers."
                )
            if numbers[-2:] != sorted(numbers[-2:]) or (
                len(numbers) == 3 and not numbers[1] <= numbers[0] <= numbers[2]
            ):
                raise ValueError(f"the row [{', '.join(row)}] is neither `low, high` nor `value, low, high`.")
        return self


class Publication(Settings):
    """Written in place, or as the path of a YAML file."""

    source: str
    """The citation."""
    figures: Several[Figures] = Field(min_length=1)
    protocol: Literal["corrected", "published"] | None = None
    """Under any other protocol, nothing counts as a replication."""
    notes: Several[str] = ()

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any, info: ValidationInfo) -> Any:
        return load_settings(beside_file(data, info), cls).model_dump() if isinstance(data, str) else data
