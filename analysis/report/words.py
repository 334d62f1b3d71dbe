"""Numbers and lists as they are written in sentences and tables."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

MISSING = "n/a"


def number(value: Any, digits: int = 2) -> str:
    """With a true minus sign, and none on a value that rounds to zero."""
    return MISSING if pd.isna(value) else f"{value:z,.{digits}f}".replace("-", "−")


def percent(share: Any, digits: int = 0) -> str:
    return MISSING if pd.isna(share) else f"{number(100 * share, digits)}%"


def interval(value: Any, low: Any, high: Any, digits: int = 2) -> str:
    """`0.66 [0.59, 0.72]`, or the value alone where it has no interval."""
    if pd.isna(value) or pd.isna(low) or pd.isna(high):
        return number(value, digits)
    return f"{number(value, digits)} [{number(low, digits)}, {number(high, digits)}]"


def estimate(row: Any, name: str, digits: int = 2) -> str:
    """`interval` of a table row's `name`, `name_low` and `name_high`."""
    return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], digits)


def p_number(p: Any) -> str:
    """A p-value as a table prints it."""
    return MISSING if pd.isna(p) else "< 0.0001" if p < 1e-4 else f"{p:.2g}"


def p_value(p: Any) -> str:
    """A p-value in a sentence: `p = 0.03`, `p < 0.0001`."""
    text = p_number(p)
    return "not tested" if text == MISSING else f"p {text}" if text.startswith("<") else f"p = {text}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 model`, `1,440 entities`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(items: Iterable[Any], most: int = 8) -> str:
    """`a, b and c`, cut short after `most` items."""
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1:,} more"]
    return " and ".join([", ".join(texts[:-1]), texts[-1]]) if len(texts) > 1 else "".join(texts)
