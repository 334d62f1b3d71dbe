import pandas as pd
import pytest

from familiar import jobs
from familiar.harness.errors import UserError
from support.captures import entity_table
from support.models import save_tiny_model
from support.studies import run_study, write_study

PROMPTS = {"en": "Who is {entity}?", "pl": {"default": "Kim jest {entity}?", "towns": "Czym jest {entity}?"}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


def study(folder, model, domains, fabricated=6, **keys):
    entities = pd.concat([entity_table(12, fabricated, domain, seed) for seed, domain in enumerate(domains)])
    entities[["entity", "domain", "kind", "popularity"]].to_csv(folder / "entities.csv", index=False)
    keys = {"prompts": PROMPTS, "statistics": {"permutations": 19}, **keys}
    return {"entities": "entities.csv", "models": model, "experiments": "transfer", **keys}


def routes(table, design):
    rows = table[table["design"] == design]
    return set(zip(rows["prompt"], rows["source"], rows["target"], strict=True))


def test_the_planted_probe_carries_over_to_the_other_language_and_to_new_names(planted_run):
    table = planted_run.tables["transfer"].query("contrast == 'known_vs_fabricated'")
    assert routes(table, "disjoint") == routes(table, "paired") == {("en", "en", "pl"), ("pl", "pl", "en")}
    assert {prompt for prompt, *_ in routes(table, "domain")} == {"en", "neutral"}
    disjoint = table[table["design"] == "disjoint"]
    assert (disjoint["retention"] >= 0.9).all()
    assert disjoint["robust"].all()


def test_one_domain_without_fabricated_names_gives_the_other_contrast_between_all_prompts(tmp_path, cluster, model):
    keys = study(tmp_path, model, ["people"], fabricated=0, prompts={**PROMPTS, "de": "Wer ist {entity}?"})
    outcome = run_study(tmp_path, **keys)
    assert outcome.problems == []
    assert set(outcome.tables["transfer"]["contrast"]) == {"known_vs_obscure"}
    assert len(routes(outcome.tables["transfer"], "disjoint")) == 6
    page = (tmp_path / "out/report.html").read_text()
    assert "There is one domain" in page
    assert "stand in as known" in page


@pytest.mark.slow
def test_one_prompt_gives_transfer_between_domains_only(tmp_path, cluster, model):
    outcome = run_study(tmp_path, **study(tmp_path, model, ["people", "towns"], transfer={"prompts": "pl"}))
    assert outcome.problems == []
    assert set(outcome.tables["transfer"]["design"]) == {"domain"}
    assert outcome.stages["capture"]["computed"] == 36
    assert "There is one prompt" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("domains", "settings", "message"),
    [
        (["people"], {"prompts": "en"}, "nothing to transfer between"),
        (["people"], {"neutral": "enn"}, "Did you mean 'en'"),
        (["people", "towns"], {"neutral": "pl"}, "one template for all domains"),
    ],
)
def test_a_study_that_cannot_show_transfer_is_refused(tmp_path, model, domains, settings, message):
    with pytest.raises(UserError, match=message):
        jobs.plan(write_study(tmp_path, **study(tmp_path, model, domains, transfer=settings)), tmp_path / "out")
