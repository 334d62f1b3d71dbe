import time

import pandas as pd
import pytest

from familiar.harness.entities.building import wikidata
from familiar.harness.entities.building.build import build_domain, stratify
from familiar.harness.entities.building.client import Client, LookupFailed
from familiar.harness.entities.building.recipe import Recipe, built_in_recipes, load_recipe
from familiar.harness.entities.names import bare
from familiar.harness.errors import UserError
from familiar.harness.settings import validate
from familiar.harness.store.folder import Folder
from support.names import fabricate_briefly
from support.wikimedia import POET, POETS, poets_recipe, serve, with_poets


@pytest.fixture
def wiki(monkeypatch):
    monkeypatch.setattr(wikidata, "PAGE", 25)
    monkeypatch.setattr(wikidata, "ITEMS_PER_QUERY", 25)
    fabricate_briefly(monkeypatch)
    with serve(with_poets()) as server:
        yield server


@pytest.fixture
def waits():
    return []


@pytest.fixture
def source(wiki, tmp_path, waits):
    def open_source(cache="cache", **changes):
        settings = Recipe.model_validate(poets_recipe(wiki, **changes)).wikidata
        client = Client(Folder(tmp_path / cache), "me@example.org", settings.requests_per_minute, sleep=waits.append)
        return wikidata.Wikidata(settings, client)

    return open_source


@pytest.fixture
def build(wiki, source):
    return lambda cache="cache": build_domain(Recipe.model_validate(poets_recipe(wiki)), source(cache), [])


def test_a_build_draws_by_decile_with_gold_answers_and_screened_controls(wiki, build):
    wiki.mentioned = lambda phrase: len(phrase) % 2
    table = build()
    assert table["decile"].tolist() == [*(decile for decile in range(10) for _ in range(3)), *[-1] * 6]
    for row in table[:30].itertuples():
        rank = POETS.index(row.entity)
        assert (row.qid, row.popularity, row.sitelinks, row.decile) == (f"Q{1000 + rank}", 11 * rank, rank, rank // 6)
        assert (row.answers, row.birth_year) == ("poet|poeta|wieszcz", str(1900 + rank))
    searched = {entry["form"]["srsearch"] for entry in wiki.log if entry["service"] == "search"}
    assert all(f'"{name}"' in searched and len(name) % 2 == 0 for name in table["entity"][30:].map(bare))
    assert all(entry["agent"].endswith("(me@example.org)") for entry in wiki.log)


def test_the_pool_holds_resolved_articles_about_the_harvested_items(wiki, source):
    for number, title in enumerate(["Old title", "Singer", "Żmija", "Deleted", "AC/DC? 100% & co", "Unread"], 1):
        wiki.add(f"Q{number}", title, POET, None if title == "Unread" else {"202412": number})
    wiki.add("Q7", "English only", POET, language="en")
    wiki.add("Q8", "A painter", "wdt:P31 wd:Q5; wdt:P106 wd:Q99")
    wiki.redirects = {"Old title": "New title", "Singer": "Band"}
    wiki.pages |= {"New title": {"wikibase_item": "Q1"}, "Band": {"wikibase_item": "Q9"}}
    wiki.pages["Żmija"]["disambiguation"] = ""  # sorts last, so its properties come only with a continuation
    del wiki.pages["Deleted"]
    wiki.views["New title"] = {"202412": 500}
    views = source().pool(0).set_index("entity")["popularity"]
    assert views.drop(POETS).to_dict() == {"New title": 500, "AC/DC? 100% & co": 5, "Unread": 0}
    assert any("ppcontinue" in entry["form"] for entry in wiki.log)


def test_the_harvest_limit_and_the_pool_size_hold(source):
    assert len(source(harvest={"where": {"P31": "Q5"}, "limit": 30}).pool(0)) == 30
    assert set(source(pool=20).pool(0)["qid"]) != set(source(pool=20).pool(1)["qid"])
    assert len(source(pool=20).pool(0)) == 20


def test_passing_failures_change_nothing(wiki, build, waits):
    clean = build("clean")
    failures = ["throttled", "truncated", None, "down", "dropped", "proxy_404", None, "lagging", None]
    wiki.requests.clear()
    wiki.failure = lambda service, number: failures[number - 1] if number <= len(failures) else None
    pd.testing.assert_frame_equal(build("troubled"), clean)
    assert waits.count(7) == 4  # each service's Retry-After


@pytest.mark.parametrize("service", ["sparql", "titles", "views", "search"])
def test_a_lasting_failure_stops_the_build_and_a_rerun_asks_only_for_the_rest(wiki, build, service):
    clean = build("clean")
    needed = wiki.requests.copy()
    wiki.requests.clear()
    wiki.failure = lambda asked, number: "down" if asked == service and number >= needed[service] else None
    with pytest.raises(LookupFailed, match=r"HTTP 503.*run the same command"):
        build()
    wiki.failure = lambda *_: None
    pd.testing.assert_frame_equal(build(), clean)
    assert wiki.requests - needed == {service: 6}
    wiki.requests.clear()
    pd.testing.assert_frame_equal(build(), clean)
    assert not wiki.requests


@pytest.mark.parametrize(("failure", "message"), [("banned", "wait 60 minutes"), ("forbidden", "HTTP 403")])
def test_a_refusal_is_not_retried(wiki, source, failure, message):
    wiki.failure = lambda *_: failure
    with pytest.raises(LookupFailed, match=message):
        source().pool(0)
    assert wiki.requests.total() == 1


def test_a_404_that_does_not_mean_no_views_is_never_a_zero(wiki, source):
    with pytest.raises(LookupFailed, match="does not know this route"):
        source(pageviews_url=f"{wiki.url}/elsewhere").pool(0)
    with pytest.raises(LookupFailed, match="no complete pageviews for 2025-03"):
        source(last_month="2025-03").pool(0)
    wiki.views[POETS[-1]]["202503"] = 1_000_000
    assert source(last_month="2025-03").pool(0)["popularity"].max() > 1_000_000


def test_a_name_is_free_only_on_evidence(wiki, source):
    wiki.pages |= {"Has page": {}, "Qualified (poeta)": {}}
    wiki.redirects["Redirected"] = "Nowhere"
    wiki.mentioned = "Mentioned".__eq__
    wiki.search_times_out = "Unsearched".__eq__
    taken = ["has page", "Has page (poeta)", "Qualified (poeta)", "Redirected", "Mentioned (x)", "Unsearched", 'a"|b']
    assert source().free([*taken, "Free (poeta)"]) == ["Free (poeta)"]


def test_requests_are_paced(wiki, tmp_path):
    client = Client(Folder(tmp_path), "me@example.org", requests_per_minute=600)
    start = time.monotonic()
    for _ in range(4):
        client.send(f"{wiki.url}/views", None, lambda reply, status: reply)
    assert wiki.log[-1]["time"] - start >= 0.3


def test_ties_leave_deciles_short_and_others_make_up_for_them():
    pool = pd.DataFrame({"entity": [f"n{index}" for index in range(100)], "popularity": [0] * 50 + list(range(1, 51))})
    drawn = stratify(pool, 5, seed=0)
    assert drawn["entity"].nunique() == 50
    assert drawn.groupby("decile").size().ge(5).to_dict() == dict.fromkeys([0, *range(5, 10)], True)
    pd.testing.assert_frame_equal(stratify(pool[::-1], 5, seed=0), drawn)
    with pytest.raises(UserError, match="100 entities, too few"):
        stratify(pool, 11, seed=0)


@pytest.mark.parametrize("name", [name for name in built_in_recipes() if name.startswith("pl-")])
def test_the_papers_recipes_make_queries_that_find_their_items(wiki, source, name):
    settings = load_recipe(name).wikidata
    for number, harvest in enumerate(settings.harvest, 1):
        claims = "; ".join(f"wdt:{prop} wd:{items[-1]}" for prop, items in harvest.where.items())
        wiki.add(f"Q{number}", f"Item {number}", claims, {"202606": number})
    pool = source(**settings.model_dump(exclude=set(wiki.settings()))).pool(0)
    assert pool["popularity"].tolist() == list(range(1, len(settings.harvest) + 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"harvest": {"where": {"P31": "Q5 } ?a ?b ?c"}}}, "harvest"),
        ({"language": "pl.example.org/"}, "language"),
        ({"first_month": "2030-01"}, "first_month"),
        ({"gold": {"entity": "P1"}}, "column 'entity' of its own"),
    ],
)
def test_a_bad_recipe_is_refused(wiki, change, message):
    with pytest.raises(UserError, match=message):
        validate(poets_recipe(wiki, **change), Recipe, origin="recipe")
