"""A loopback stand-in for Wikidata's query service, a Wikipedia's Action API and the pageviews API.

Queries run on a real SPARQL engine. The rest follows the services' documentation.
"""

import json
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote

import pyoxigraph

from support.names import people

PREFIXES = """
@prefix wd: <http://www.wikidata.org/entity/> . @prefix wdt: <http://www.wikidata.org/prop/direct/> .
@prefix schema: <http://schema.org/> . @prefix wikibase: <http://wikiba.se/ontology#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
VIEWS_ROUTE = re.compile(r"/views/per-article/pl\.wikipedia\.org/all-access/user/([^/?]+)/monthly/(\d{8})/(\d{8})")
PROPERTIES_PER_REPLY = 30

FAILURES = {
    "throttled": (429, b"Too many requests", {"Retry-After": "7"}),
    "banned": (429, b"Too many requests", {"Retry-After": "3600"}),
    "down": (503, b"<html>Service unavailable</html>", {}),
    "forbidden": (403, b"Forbidden", {}),
    "lagging": (200, b'{"error": {"code": "maxlag"}}', {"Retry-After": "5"}),
    "proxy_404": (404, b"<html>Not found</html>", {}),
}
"""Besides these, `truncated` ends a 200 halfway, and `dropped` sends less than its stated length."""


class Wikimedia:
    def __init__(self):
        self.store = pyoxigraph.Store()
        self.pages = {}
        """Page properties by title."""
        self.redirects = {}
        self.views = {}
        """By title, then by YYYYMM."""
        self.mentioned = lambda phrase: False
        self.search_times_out = lambda phrase: False
        self.failure = lambda service, number: None
        """The name of a failure for a service's request, counted from 1."""
        self.requests = Counter()
        self.log = []
        self.url = None

    def state(self, turtle):
        self.store.load(PREFIXES + turtle, pyoxigraph.RdfFormat.TURTLE)

    def add(self, qid, title, claims, views=None, sitelinks=1, language="pl"):
        self.state(
            f"wd:{qid} {claims}; wikibase:sitelinks {sitelinks} . <https://{language}.wikipedia.org/wiki/{qid}> "
            f"schema:about wd:{qid}; schema:isPartOf <https://{language}.wikipedia.org/>; "
            f"schema:name {json.dumps(title)}@{language} ."
        )
        self.pages[title] = {"wikibase_item": qid}
        if views:
            self.views[title] = views

    def settings(self):
        urls = {"sparql_url": "sparql", "api_url": "{language}/api.php", "pageviews_url": "views"}
        return {name: f"{self.url}/{path}" for name, path in urls.items()} | {"requests_per_minute": 1e9}

    def answer(self, path, form, agent):
        service = {"/sparql": "sparql", "/pl/api.php": form.get("list", "titles")}.get(path, "views")
        self.requests[service] += 1
        self.log.append({"service": service, "form": form, "agent": agent, "time": time.monotonic()})
        failure = self.failure(service, self.requests[service])
        if failure in FAILURES:
            return FAILURES[failure]
        status, reply = self._views(path) if service == "views" else (200, getattr(self, f"_{service}")(form))
        body = json.dumps(reply).encode()
        if failure:
            return 200, body[: len(body) // 2], {"Content-Length": len(body)} if failure == "dropped" else {}
        return status, body, {}

    def _sparql(self, form):
        return json.loads(self.store.query(form["query"]).serialize(format=pyoxigraph.QueryResultsFormat.JSON))

    def _titles(self, form):
        titles = form["titles"].split("|")
        if len(titles) > 50:
            return {"error": {"code": "toomanyvalues"}}
        query, pages = {"normalized": [], "redirects": []}, {}
        for title in titles:
            if (normal := title[0].upper() + title[1:].replace("_", " ")) != title:
                query["normalized"].append({"from": title, "to": normal})
            if "redirects" in form and normal in self.redirects:
                query["redirects"].append({"from": normal, "to": self.redirects[normal]})
                normal = self.redirects[normal]
            exists = normal in self.pages or normal in self.redirects
            pages[normal] = {"title": normal, **({"pageid": len(pages) + 1} if exists else {"missing": True})}
        start = int(form.get("ppcontinue", 0)) if form.get("continue") == "||" else 0
        listed = sorted(set(pages) & set(self.pages))
        for title in listed[start : start + PROPERTIES_PER_REPLY]:
            pages[title]["pageprops"] = self.pages[title]
        reply = {"query": {**query, "pages": list(pages.values())}}
        if len(listed) > start + PROPERTIES_PER_REPLY:
            reply["continue"] = {"ppcontinue": str(start + PROPERTIES_PER_REPLY), "continue": "||"}
        return reply

    def _search(self, form):
        phrase = re.fullmatch('"(.*)"', form["srsearch"])[1]
        warnings = {"warnings": {"search": {"warnings": "timed out"}}} if self.search_times_out(phrase) else {}
        return {"query": {"search": [{"title": "Somewhere"}] if self.mentioned(phrase) else []}, **warnings}

    def _views(self, path):
        if not (route := VIEWS_ROUTE.fullmatch(path)):
            return 404, {"detail": "invalid route"}
        title, first, last = route.groups()
        views = self.views.get(unquote(title).replace("_", " "), {})
        items = [
            {"timestamp": f"{month}0100", "views": count}
            for month, count in views.items()
            if first <= f"{month}01" and f"{month}28" <= last
        ]
        return (200, {"items": items}) if items else (404, {"detail": "We do not have data for those dates."})


@contextmanager
def serve(wikimedia):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
            status, body, headers = wikimedia.answer(self.path, form, self.headers["User-Agent"])
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        wikimedia.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield wikimedia
        finally:
            server.shutdown()


POETS = people(60)
POET = "wdt:P31 wd:Q5; wdt:P106 wd:Q49757"


def with_poets():
    """Poet number n has 11n views in 2024, and others outside it."""
    wikimedia = Wikimedia()
    wikimedia.state('wd:Q49757 rdfs:label "poeta"@pl, "poet"@mul, "Dichter"@de; skos:altLabel "wieszcz"@pl .')
    for rank, name in enumerate(POETS):
        born = f'wdt:P569 "{1900 + rank}-05-01T00:00:00Z"^^xsd:dateTime'
        views = {"202312": 999, "202401": rank, "202412": 10 * rank, "202501": 999}
        wikimedia.add(f"Q{1000 + rank}", name, f"{POET}; {born}", views, sitelinks=rank)
    return wikimedia


def poets_recipe(wikimedia, **changes):
    wikidata = {
        "language": "pl",
        "harvest": {"where": {"P31": "Q5", "P106": ["Q49757", "Q36180"]}},
        "first_month": "2024-01",
        "last_month": "2024-12",
        "gold": {"answers": "P106", "birth_year": "P569"},
    }
    return {"domain": "poets", "per_decile": 3, "fabricated": 6, "wikidata": wikidata | wikimedia.settings() | changes}
