"""What one Wikipedia knows about titles: their pages, their views, and whether any text mentions them."""

import calendar
import datetime
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from familiar.harness.entities.building.client import Client, LookupFailed, Unusable
from familiar.harness.entities.building.recipe import WikidataSettings
from familiar.harness.entities.names import bare

log = logging.getLogger(__name__)

TITLES_PER_REQUEST = 50
_SYNTAX = re.compile(r'[|#<>\[\]{}"\\]')
"""Characters that would change the meaning of a list of titles or of a quoted search."""


class Wikipedia:
    def __init__(self, settings: WikidataSettings, client: Client) -> None:
        self._settings = settings
        self._client = client
        self._api_url = settings.api_url.replace("{language}", settings.language)

    def pages(self, titles: Sequence[str], *, follow_redirects: bool = True) -> dict[str, dict[str, Any]]:
        """The page that each title leads to, marked `missing` if there is none. Other wikis' titles are left out."""
        found = {}
        for start in range(0, len(titles), TITLES_PER_REQUEST):
            batch = titles[start : start + TITLES_PER_REQUEST]
            form = {"titles": "|".join(batch), "prop": "pageprops", "ppprop": "disambiguation|wikibase_item"}
            pages: dict[str, dict[str, Any]] = {}
            moves = {}
            for part in self._parts({**form, "redirects": 1} if follow_redirects else form):
                for move in part.get("normalized", []) + part.get("redirects", []):
                    moves[move["from"]] = move["to"]
                for page in part.get("pages", []):
                    pages.setdefault(page["title"], {}).update(page)
            for title in batch:
                target, seen = title, set()
                while target in moves and target not in seen:
                    seen.add(target)
                    target = moves[target]
                if target in pages:
                    found[title] = pages[target]
        return found

    def views(self, titles: Sequence[str]) -> list[int]:
        """Views by people over the recipe's months. The titles must be resolved: a redirect counts separately."""
        return [
            sum(self._client.ask(self._views_url(title), None, _read_views).values())
            for title in _with_progress(titles, "Pageviews")
        ]

    def require_view_data(self, popular: Sequence[str]) -> None:
        """The service answers 404 both for no views and for months that it has not loaded, so tell them apart first."""
        month = self._settings.last_month

        def check() -> bool:
            months = (self._client.send(self._views_url(title), None, _read_views) for title in popular)
            is_over = month < datetime.datetime.now(datetime.UTC).strftime("%Y-%m")
            if not (is_over and any(month.replace("-", "") in views for views in months)):
                raise LookupFailed(f"There are no complete pageviews for {month} yet. Choose an earlier `last_month`.")
            return True

        self._client.remembered(("loaded", [self._views_url(title) for title in popular]), check)

    def free(self, names: Sequence[str]) -> list[str]:
        """The names shown to have no page or redirect, with or without their qualifier, and no mention in any text."""
        names = [name for name in names if not _SYNTAX.search(name)]
        pages = self.pages(sorted({form for name in names for form in (name, bare(name))}), follow_redirects=False)
        pageless = [name for name in names if all(pages.get(form, {}).get("missing") for form in (name, bare(name)))]
        return [name for name in _with_progress(pageless, "Screening") if self._is_unmentioned(bare(name))]

    def _is_unmentioned(self, name: str) -> bool:
        reply = self._query({"list": "search", "srsearch": f'"{name}"', "srwhat": "text", "srlimit": 1, "srprop": ""})
        # A search that ran out of time reports what it had found so far, with a warning.
        return reply["query"].get("search") == [] and "search" not in reply.get("warnings", {})

    def _parts(self, form: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        reply = self._query(form)
        yield reply["query"]
        while "continue" in reply:
            reply = self._query({**form, **reply["continue"]})
            yield reply["query"]

    def _query(self, form: Mapping[str, Any]) -> dict[str, Any]:
        common = {"action": "query", "format": "json", "formatversion": 2, "maxlag": 5}
        return self._client.ask(self._api_url, {**common, **form}, _read_query)

    def _views_url(self, title: str) -> str:
        settings = self._settings
        year, month = map(int, settings.last_month.split("-"))
        first = f"{settings.first_month.replace('-', '')}01"
        last = f"{year}{month:02}{calendar.monthrange(year, month)[1]}"
        article = f"{settings.language}.wikipedia.org/all-access/user/{quote(title.replace(' ', '_'), safe='')}"
        return f"{settings.pageviews_url.rstrip('/')}/per-article/{article}/monthly/{first}/{last}"


def _read_query(reply: Any, status: int) -> Any:
    if "error" in reply:  # such as `maxlag`; these come with status 200
        raise Unusable(f"the API reports {reply['error']['code']}")
    if "query" not in reply:
        raise Unusable(f"HTTP {status} without a result")
    return reply


def _read_views(reply: Any, status: int) -> dict[str, int]:
    """Views by YYYYMM."""
    if status == 200:
        return {item["timestamp"][:6]: int(item["views"]) for item in reply["items"]}
    if "invalid route" in str(reply["detail"]).lower():
        raise Unusable("the service does not know this route")
    return {}


def _with_progress(items: Sequence[str], what: str) -> Iterator[str]:
    for done, item in enumerate(items):
        if done % 100 == 0:
            log.info("%s: %d of %d.", what, done, len(items))
        yield item
