"""Joining the tables of several parts of an analysis."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


def stack(column: str, parts: Mapping[Any, Mapping[str, Any]]) -> dict[str, pd.DataFrame]:
    """Join the parts' frames name by name, under a first `column` that says which part each row came from."""
    frames: dict[str, dict[Any, pd.DataFrame]] = {}
    for label, tables in parts.items():
        for name, table in tables.items():
            if isinstance(table, pd.DataFrame):
                frames.setdefault(name, {})[label] = table
    return {
        name: pd.concat(labelled, names=[column]).reset_index(level=0).reset_index(drop=True)
        for name, labelled in frames.items()
    }
