"""The settings of a dataset build."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from familiar.harness.entities.limits import MAX_FABRICATED, MAX_ROWS
from familiar.harness.entities.loading import COLUMNS
from familiar.harness.entities.tables import normalise_label
from familiar.harness.errors import UserError
from familiar.harness.models import ModelSource
from familiar.harness.settings import Settings, Several, load_settings, nearest

BUILT_IN = Path(__file__).parents[1] / "recipes"

# These patterns are all that a recipe can put into a query.
Property = Annotated[str, Field(pattern=r"^P[1-9][0-9]*$")]
Item = Annotated[str, Field(pattern=r"^Q[1-9][0-9]*$")]
Language = Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)*$")]
Month = Annotated[str, Field(pattern=r"^20[0-9]{2}-(0[1-9]|1[0-2])$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]


class Harvest(Settings):
    where: dict[Property, Annotated[Several[Item], Field(min_length=1)]] = Field(min_length=1)
    """An item must have, for every property, one of its values. Subclasses are not followed."""
    limit: int = Field(6_000, ge=1, le=MAX_ROWS)


class WikidataSettings(Settings):
    language: Language
    """The Wikipedia that supplies the names, counts the views and screens the fabricated names."""
    harvest: Several[Harvest] = Field(min_length=1)
    first_month: Month
    last_month: Month
    """Views are summed over these months and those between."""
    pool: int = Field(1_600, ge=10, le=MAX_ROWS)
    """How many harvested items have their views looked up. Deciles are those of this sample."""
    gold: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], Property] = Field(default_factory=dict)
    """Columns of gold answers, each with the property that fills it. The `gold` judge reads `answers`."""
    gold_languages: Several[Language] = ()
    """Languages of gold answers, besides the Wikipedia's own."""
    requests_per_minute: float = Field(150, gt=0)
    sparql_url: Url = "https://query.wikidata.org/sparql"
    api_url: Url = "https://{language}.wikipedia.org/w/api.php"
    pageviews_url: Url = "https://wikimedia.org/api/rest_v1/metrics/pageviews"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not "2015-07" <= self.first_month <= self.last_month:
            raise ValueError("first_month must lie between 2015-07, where the data begins, and last_month.")
        if taken := set(self.gold) & ({*COLUMNS, "qid"} - {"answers"}):
            raise ValueError(f"gold: the table has a column {min(taken)!r} of its own. Choose another name.")
        return self


class GeoNamesSettings(Settings):
    smallest: int = Field(1_000, ge=500)
    largest: int = Field(10_000_000, ge=500)
    """Ten bands of population lie between these, evenly on a log scale. The top one is open-ended."""
    per_band: int = Field(60, ge=1)
    per_country: int = Field(10, ge=1)
    """The most that one country adds to a band."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.smallest >= self.largest:
            raise ValueError("smallest must be less than largest.")
        return self


class Recipe(Settings):
    domain: str = Field(min_length=1)
    wikidata: WikidataSettings | None = None
    geonames: GeoNamesSettings | None = None
    per_decile: int = Field(30, ge=1, le=MAX_ROWS // 10)
    fabricated: int = Field(60, ge=0, le=MAX_FABRICATED)
    tokenizers: Several[ModelSource] = ()
    """Models under whose tokenizers the fabricated names match the real ones in length."""
    seed: int = Field(0, ge=0, lt=2**32)

    _domain_as_tables_have_it = field_validator("domain")(normalise_label)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.wikidata is None) == (self.geonames is None):
            raise ValueError("give one source of entities: `wikidata` or `geonames`.")
        return self


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def load_recipe(recipe: str | Path) -> Recipe:
    """A recipe file, or a built-in recipe by its name."""
    path = Path(recipe) if Path(recipe).is_file() else built_in_recipes().get(str(recipe))
    if path is None:
        raise UserError(f"{recipe} is neither a file nor a built-in recipe. {nearest(str(recipe), built_in_recipes())}")
    return load_settings(path, Recipe)
