"""The steps of a build, which are the same for every source."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import pandas as pd

from familiar.harness.entities.building.client import Client
from familiar.harness.entities.building.geonames import GeoNames
from familiar.harness.entities.building.recipe import Recipe
from familiar.harness.entities.building.wikidata import Wikidata
from familiar.harness.entities.fabrication import fabricate, fabricated_rows
from familiar.harness.entities.loading import complete
from familiar.harness.entities.strata import deciles, shuffled
from familiar.harness.errors import UserError
from familiar.harness.keys import seed_from
from familiar.harness.store.folder import Folder


class Source(Protocol):
    def pool(self, seed: int) -> pd.DataFrame:
        """Real entities to draw from: a distinct `entity` and a `popularity` for each, and any other columns."""

    def with_gold(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Some rows of the pool, with their gold answers."""

    def free(self, names: list[str]) -> list[str]:
        """Those of the names that are shown to belong to nothing."""


def open_source(recipe: Recipe, cache: Folder, contact: str | None) -> Source:
    if recipe.geonames:
        return GeoNames(recipe.geonames)
    assert recipe.wikidata
    if not contact or not contact.strip():
        raise UserError("Wikimedia asks who sends each request. Give your e-mail address or home page with --contact.")
    return Wikidata(recipe.wikidata, Client(cache, contact, recipe.wikidata.requests_per_minute))


def build_domain(
    recipe: Recipe, source: Source, tokenizers: Sequence[Any], *, avoid: Collection[str] = ()
) -> pd.DataFrame:
    """Real rows from the rarest up, then fabricated ones, which also keep away from the names in `avoid`."""
    pool = source.pool(recipe.seed)
    real = source.with_gold(stratify(pool, recipe.per_decile, recipe.seed))
    rows = [real.assign(kind="real")]
    if recipe.fabricated:
        names = fabricate(
            real["entity"].tolist(),
            recipe.fabricated,
            seed=seed_from(recipe.seed, recipe.domain),
            tokenizers=tokenizers,
            examples=pool["entity"].tolist(),
            avoid=avoid,
            screen=source.free,
        )
        rows.append(fabricated_rows({recipe.domain: names}))
    return complete(pd.concat(rows).assign(domain=recipe.domain))


def stratify(pool: pd.DataFrame, per_decile: int, seed: int) -> pd.DataFrame:
    """Draw `per_decile` rows from each decile of the pool. Where ties leave one short, draw the rest from anywhere."""
    if len(pool) < 10 * per_decile:
        raise UserError(
            f"The source gave {len(pool):,} entities, too few for {per_decile:,} in each decile. "
            "Widen the recipe, or lower `per_decile`."
        )
    pool = pool.assign(decile=deciles(pool["popularity"].to_numpy())).set_index("entity")
    pool = pool.loc[shuffled(pool.index, seed, "draw")].reset_index()
    is_spare = pool.groupby("decile").cumcount() >= per_decile
    drawn = pd.concat([pool[~is_spare], pool[is_spare]]).head(10 * per_decile)
    return drawn.sort_values(["popularity", "entity"], ignore_index=True)
