"""Entities from Wikidata, named by their Wikipedia articles and ranked by those articles' views."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from familiar.harness.entities.building.client import Client
from familiar.harness.entities.building.recipe import Harvest, WikidataSettings
from familiar.harness.entities.building.wikipedia import Wikipedia
from familiar.harness.entities.strata import shuffled
from familiar.harness.errors import UserError

log = logging.getLogger(__name__)

PAGE = 500
ITEMS_PER_QUERY = 200
PREFIXES = """\
PREFIX wd: <http://www.wikidata.org/entity/>
PREFIX wdt: <http://www.wikidata.org/prop/direct/>
PREFIX wikibase: <http://wikiba.se/ontology#>
PREFIX schema: <http://schema.org/>
PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#>
PREFIX skos: <http://www.w3.org/2004/02/skos/core#>
"""

Binding = dict[str, dict[str, str]]


class Wikidata:
    def __init__(self, settings: WikidataSettings, client: Client) -> None:
        self._settings = settings
        self._client = client
        self._wikipedia = Wikipedia(settings, client)
        self._article = f"?article schema:about ?item; schema:isPartOf <https://{settings.language}.wikipedia.org/>"

    def pool(self, seed: int) -> pd.DataFrame:
        harvested = {qid for harvest in self._settings.harvest for qid in self._harvest(harvest)}
        log.info("Harvested %d items.", len(harvested))
        sample = shuffled(harvested, seed, "pool")[: self._settings.pool]
        found = self._about(sample, f"{self._article}; schema:name ?title. ?item wikibase:sitelinks ?links.")
        rows = [(_qid(row), row["title"]["value"], int(row["links"]["value"])) for row in found]
        pool = pd.DataFrame(sorted(rows), columns=["qid", "entity", "sitelinks"])
        pages = self._wikipedia.pages(pool["entity"].tolist())
        pool["entity"] = [_article_about(qid, pages.get(title)) for qid, title, _ in sorted(rows)]
        pool = pool.dropna().drop_duplicates("entity")
        if pool.empty:
            raise UserError(
                f"No item that fits `harvest` has an article on {self._settings.language}.wikipedia.org. "
                "Check the language and the ids; subclasses must be listed one by one."
            )
        self._wikipedia.require_view_data(pool.nlargest(5, "sitelinks")["entity"].tolist())
        return pool.assign(popularity=self._wikipedia.views(pool["entity"].tolist()))

    def with_gold(self, rows: pd.DataFrame) -> pd.DataFrame:
        # Some items have their name only under `mul`, which stands for all languages.
        languages = ", ".join(f'"{code}"' for code in (self._settings.language, *self._settings.gold_languages, "mul"))
        named = f"OPTIONAL {{ ?value rdfs:label|skos:altLabel ?name FILTER(LANG(?name) IN ({languages})) }}"
        for column, prop in self._settings.gold.items():
            answers = defaultdict(set)
            for row in self._about(sorted(rows["qid"]), f"?item wdt:{prop} ?value. {named}"):
                if text := _answer(row):
                    answers[_qid(row)].add(text.replace("|", " "))
            rows = rows.assign(**{column: ["|".join(sorted(answers[qid])) for qid in rows["qid"]]})
        return rows

    def free(self, names: list[str]) -> list[str]:
        return self._wikipedia.free(names)

    def _harvest(self, harvest: Harvest) -> Iterator[str]:
        where = " ".join(
            f"VALUES ?{prop} {{ {_ids(items)} }} ?item wdt:{prop} ?{prop}." for prop, items in harvest.where.items()
        )
        query = f"SELECT DISTINCT ?item WHERE {{ {where} {self._article}. }} ORDER BY ?item"
        for offset in range(0, harvest.limit, PAGE):
            page = self._select(f"{query} LIMIT {min(PAGE, harvest.limit - offset)} OFFSET {offset}")
            yield from map(_qid, page)
            if len(page) < PAGE:
                return

    def _about(self, qids: Sequence[str], pattern: str) -> Iterator[Binding]:
        for start in range(0, len(qids), ITEMS_PER_QUERY):
            items = _ids(qids[start : start + ITEMS_PER_QUERY])
            yield from self._select(f"SELECT * WHERE {{ VALUES ?item {{ {items} }} {pattern} }}")

    def _select(self, query: str) -> list[Binding]:
        form = {"query": PREFIXES + query, "format": "json"}
        return self._client.ask(self._settings.sparql_url, form, lambda reply, _: reply["results"]["bindings"])


def _ids(qids: Sequence[str]) -> str:
    return " ".join(f"wd:{qid}" for qid in qids)


def _qid(row: Binding) -> str:
    return row["item"]["value"].rpartition("/")[2]


def _article_about(qid: str, page: dict[str, Any] | None) -> str | None:
    """The page's title, unless it is missing, lists several meanings, or is about something else, such as a band
    that a singer's title redirects to."""
    if page is None or "pageid" not in page:
        return None
    properties = page.get("pageprops", {})
    return None if "disambiguation" in properties or properties.get("wikibase_item", qid) != qid else page["title"]


def _answer(row: Binding) -> str:
    """An item's name, a date's year, or any other literal as it is."""
    if "name" in row:
        return row["name"]["value"]
    value = row["value"]
    if value.get("datatype", "").endswith("#dateTime"):
        return re.sub(r"^(-?)0*(\d+)-.*", r"\1\2", value["value"])
    return value["value"].removeprefix("+") if value["type"] == "literal" else ""
