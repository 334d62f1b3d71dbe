import random

import pandas as pd
import pytest

from familiar.analysis.entities import check_entities, section
from familiar.analysis.report import render_section
from familiar.analysis.shortcuts import shortcut_finding
from familiar.harness.entities.loading import complete
from support.names import CITIES, load, paper_table, people


def table(real, fabricated=(), domain="poets", **columns):
    kinds = ["real"] * len(real) + ["fabricated"] * len(fabricated)
    return complete(pd.DataFrame({"entity": [*real, *fabricated], "kind": kinds, "domain": domain, **columns}))


def test_each_planted_fault_is_found_once():
    real = people(150)
    fabricated = ["Ewa Zupełnowski", real[1][:-2], "Adam Zupełnowski"]
    places = table(["Łódź", "Łódź", "Kraków", "KRAKOW", real[2], "Mexico City", "Chadwick"], domain="places")
    places.loc[5:, "answers"] = ["México|MX", "Chad"]
    faults = check_entities(pd.concat([table(real, fabricated), places]))["entity_faults"]
    assert faults[["fault", "entity"]].to_numpy().tolist() == [
        ["duplicate", "Łódź"],
        ["look_alike", "KRAKOW"],
        ["several_domains", real[2]],
        ["disagreement", "Ewa Zupełnowski"],
        ["near_real", real[1][:-2]],
        ["answer_in_name", "Mexico City"],
    ]


def test_shortcuts_are_flagged_where_planted_and_row_order_is_irrelevant():
    cities = load(CITIES)
    clean = check_entities(cities)
    assert clean["entity_faults"].empty
    assert not clean["entity_shortcuts"].query("contrast == 'real'")["shortcut"].any()
    pd.testing.assert_frame_equal(check_entities(cities[::-1])["entity_shortcuts"], clean["entity_shortcuts"])

    fabricated = cities["kind"] == "fabricated"
    cities.loc[fabricated, "entity"] = cities["entity"].str[:-3] + "qzx"
    found = check_entities(cities, token_counts={"m": 5 - fabricated})["entity_shortcuts"].query("contrast == 'real'")
    assert found[found["shortcut"]].set_index("feature")["auroc"].round(1).to_dict() == {"tokens (m)": 0, "ngram": 1}


def test_labels_drawn_at_random_are_rarely_called_a_shortcut():
    """The interval of out-of-fold scores excludes 0.5 in several of these tables."""
    found = []
    for seed in range(20):
        names = random.Random(seed).sample(people(400), 60)
        found.append(check_entities(table(names[:45], names[45:]))["entity_shortcuts"].iloc[-1])
    ngram = pd.DataFrame(found)
    assert ngram["shortcut"].sum() <= 2 < ((ngram["auroc_low"] > 0.5) | (ngram["auroc_high"] < 0.5)).sum()


@pytest.mark.parametrize(
    ("p_value", "verdict"), [(0.001, "Spelling alone tells"), (0.01, "Spelling may tell"), (0.2, "No feature")]
)
def test_the_verdict_allows_for_the_number_of_comparisons(p_value, verdict):
    alike = {"feature": "ngram", "auroc": 0.65, "auroc_low": 0.55, "auroc_high": 0.75, "n": 100}
    rows = pd.DataFrame({"domain": list("abcd"), "p_value": [p_value, 0.5, 0.5, 0.5], **alike})
    assert shortcut_finding(rows.assign(shortcut=rows["p_value"] <= 0.05), "real").startswith(verdict)


@pytest.mark.parametrize("rows", [table(["a"]), table([], ["a"]), table(["a", "b"], ["ccccc"])])
def test_a_tiny_table_says_what_was_not_measured(rows):
    assert "Shortcuts were not measured" in render_section(section, check_entities(rows))["html"]


def test_names_stay_text_in_the_report():
    name = "<script>alert(1)</script>"
    html = render_section(section, check_entities(table([name, name], domain="<img src=x>")))["html"]
    assert "&lt;script&gt;" in html
    assert "<script" not in html and "<img src=x" not in html


def test_the_faults_of_the_papers_table_are_found(shared):
    tables = check_entities(paper_table(shared))
    assert tables["entity_counts"][["real_qualified", "fabricated_qualified"]].sum().tolist() == [207, 0]
    faults = tables["entity_faults"]["fault"].value_counts().to_dict()
    assert faults == {"disagreement": 24, "several_domains": 10, "qualifier_imbalance": 4, "near_real": 1}
    ngram = tables["entity_shortcuts"].query("feature == 'ngram'").set_index(["domain", "contrast"])
    assert ngram["shortcut"].all()
    assert ngram.loc[("(all)", "known"), "auroc"] == pytest.approx(0.86, abs=0.03)
