"""The controls that a run folder already has. Replacing one discards every model's work on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from familiar.harness.entities.names import near_matches
from familiar.harness.entities.source import TableSource


@dataclass(frozen=True)
class EarlierRun:
    """An earlier run of the study, under the same seed."""

    entities: pd.DataFrame
    sources: Sequence[TableSource]
    had_every_tokenizer: bool
    """False if the study has gained a model since."""

    def controls(self, domain: str, source: TableSource) -> list[str]:
        """The names that were generated for the domain, if a file of this name asked for as many then.

        No column marks them, but they follow the domain's other rows.
        """
        asked = {(Path(old.path).name, old.fabricate) for old in self.sources}
        if (Path(source.path).name, source.fabricate) not in asked:
            return []
        last = self.entities[self.entities["domain"] == domain].tail(source.fabricate)
        return last.loc[last["kind"] == "fabricated", "entity"].tolist()

    def undisturbed(self, controls: dict[str, list[str]], entities: pd.DataFrame) -> dict[str, list[str]]:
        """Those domains' `controls` for which nothing has changed, now that the files hold `entities`."""
        if not self.had_every_tokenizer:
            return {}
        near = near_matches([name for names in controls.values() for name in names], entities["entity"].tolist())
        before, now = _real_names(self.entities), _real_names(entities)
        return {
            domain: names
            for domain, names in controls.items()
            if names and before.get(domain) == now.get(domain) and near.keys().isdisjoint(names)
        }


def _real_names(entities: pd.DataFrame) -> dict[str, set[str]]:
    real = entities[entities["kind"] == "real"]
    return {domain: set(names.tolist()) for domain, names in real.groupby("domain")["entity"]}
