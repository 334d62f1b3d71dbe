"""Entity tables: reading them, fabricating controls for them, auditing them and building new ones."""

from familiar.harness.entities.earlier import EarlierRun
from familiar.harness.entities.loading import COLUMNS, DEFAULT_DOMAIN, load_entities, read_entities
from familiar.harness.entities.source import TableSource
from familiar.harness.entities.strata import with_conditions
from familiar.harness.entities.tables import normalise_column, normalise_label, place, read_table

__all__ = [
    "COLUMNS",
    "DEFAULT_DOMAIN",
    "EarlierRun",
    "TableSource",
    "load_entities",
    "normalise_column",
    "normalise_label",
    "place",
    "read_entities",
    "read_table",
    "with_conditions",
]
