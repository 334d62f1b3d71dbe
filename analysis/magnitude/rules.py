"""The thresholds that decide every verdict, fixed in the study before anything is measured."""

from fractions import Fraction
from typing import Self

from pydantic import Field, model_validator

from familiar.harness.settings import Settings


class Rules(Settings):
    margin: float = Field(default=0.03, ge=0, lt=0.5)
    """How far K's AUROC may lie below entropy's, at the lower end of the interval, and still be no worse."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The level of the likelihood-ratio tests, after Holm's correction over models."""
    confirmed: Fraction = Fraction(2, 3)
    """The share of both families and models that must pass."""
    partial: Fraction = Fraction(1, 3)
    """The share of either."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.partial <= self.confirmed <= 1:
            raise ValueError(
                "`partial` and `confirmed` are shares such as 1/3 and 2/3, with 0 < partial ≤ confirmed ≤ 1."
            )
        return self
