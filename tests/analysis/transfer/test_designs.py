import numpy as np
import pandas as pd
import pytest

from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, fit_probe
from familiar.analysis.transfer import Source, compare_sources, fit_source
from support.captures import entity_table, planted_columns, stored

METHOD = Method(permutations=99)
IN_SAMPLE = Method(permutations=99, selection="in_sample", splits="file_order")
CONTRAST = "known_vs_fabricated"


def conditions(domains, size=20):
    table = pd.concat([entity_table(size, size, name, seed) for seed, name in enumerate(domains)], ignore_index=True)
    return table.assign(condition=table["kind"].replace("real", "known"), template="")


def known(entities):
    return (entities["condition"] == "known").to_numpy()


def columns(signal, **options):
    return planted_columns(signal, **{"layers": 2, "width": 8, **options})


def transfer(folder, entities, captured, method=METHOD, domains=(None,)):
    records = {prompt: stored(folder, own) for prompt, own in captured.items()}
    sources = [Source(CONTRAST, prompt, domain) for prompt in records for domain in domains]
    fitted = [(source, fit_source(source, records, entities, 2, method)) for source in sources]
    return compare_sources(fitted, entities, list(records), list(records)[:1], method)


def test_a_shared_direction_transfers_and_a_private_one_does_not(tmp_path):
    entities = conditions("ab")
    signal = 5.0 * known(entities)
    captured = {"pl": columns(signal), "en": columns(signal, seed=1), "de": columns(signal, seed=2, at=1)}
    cells = transfer(tmp_path, entities, captured)["transfer"].set_index(["source", "target"])
    assert len(cells) == 6
    assert set(cells.index[cells["robust"]]) == {("pl", "en"), ("en", "pl")}
    assert (cells["within_auroc"] > 0.98).all()
    assert cells["retention"].tolist() == pytest.approx((cells["cross_auroc"] / cells["within_auroc"]).tolist())


def test_remembering_names_passes_the_paired_design_but_not_the_disjoint_one(tmp_path):
    entities = conditions("a", size=60)
    same = columns(np.zeros(120), width=300)
    cells = transfer(tmp_path, entities, {"pl": same, "en": same}, domains=(None, "a"))["transfer"].set_index("design")
    assert (cells.loc["paired", "cross_auroc"] == 1).all()
    assert (cells.loc["disjoint", "cross_auroc"] < 0.7).all()
    assert cells.loc["disjoint", "retention"].tolist() == pytest.approx([1, 1])
    assert cells["robust"].isna().all()
    assert cells["note"].str.contains("not above chance").all()


def test_a_constant_shift_between_prompts_costs_no_retention(tmp_path):
    entities = conditions("ab")
    source = columns(3.0 * known(entities))
    shift = np.random.default_rng(0).normal(0, 50, 8).astype(np.float32)
    shifted = {name: values + shift if name.startswith("residual") else values for name, values in source.items()}
    cells = transfer(tmp_path, entities, {"pl": source, "en": shifted})["transfer"]
    assert cells["retention"].tolist() == pytest.approx([1, 1])


def test_paired_transfer_is_relative_to_the_target_and_folded_only_in_sample(tmp_path):
    entities = conditions("a")
    captured = {"pl": columns(5.0 * known(entities)), "en": columns(-2.5 * known(entities), seed=1)}
    probe = fit_probe(captured["pl"]["residual.prompt.2"], known(entities))
    inverted = auroc(known(entities), probe(captured["en"]["residual.prompt.2"]))
    assert inverted < 0.15
    for method, expected in ((METHOD, inverted), (IN_SAMPLE, 1 - inverted)):
        tables = transfer(tmp_path, entities, captured, method, domains="a")
        cell, dispersion = (
            tables[name].query("source == 'pl'").iloc[0] for name in ("transfer", "transfer_dispersion")
        )
        own = tables["transfer_within"].query("prompt == 'en' and readout == 'probe'").iloc[0]
        assert (cell["cross_auroc"], cell["within_auroc"]) == pytest.approx((expected, own["auroc"]))
        assert (dispersion["cross_auroc"] > 0.5) == (method is IN_SAMPLE)


def test_domains_that_share_a_template_and_a_direction_stand_out(tmp_path):
    entities = conditions(["athletes", "writers", "cities"])
    people = (entities["domain"] != "cities").to_numpy()
    entities["template"] = np.where(people, "Who is {entity}?", "What is {entity}?")
    entities.loc[40, "entity"] = entities.loc[0, "entity"]
    captured = columns(5.0 * (known(entities) & people))
    captured["residual.prompt.1"][:, 1] += 5 * (known(entities) & ~people)
    tables = transfer(tmp_path, entities, {"pl": captured}, domains=entities["domain"].unique())
    cells = tables["transfer"].set_index(["source", "target"])
    assert set(cells.index[cells["robust"]]) == {("athletes", "writers"), ("writers", "athletes")}
    assert (cells["n"] == np.where(cells["robust"], 39, 40)).all()  # the name in both domains is not scored
    summary = tables["transfer_summary"].query("readout == 'probe'").iloc[0]
    areas = cells["cross_auroc"]
    assert summary["template_gap"] == pytest.approx(areas[cells["robust"]].mean() - areas[~cells["robust"]].mean())
    assert (summary["cells"], summary["robust_cells"], summary["min_cross_auroc"]) == (6, 2, areas.min())


def test_domains_that_list_the_same_names_leave_none_to_score(tmp_path):
    entities = pd.concat([conditions("a"), conditions("b")], ignore_index=True)
    cells = transfer(tmp_path, entities, {"pl": columns(5.0 * known(entities))}, domains="ab")["transfer"]
    assert cells["n"].tolist() == [0, 0]
    assert cells[["cross_auroc", "retention", "robust"]].isna().all(axis=None)


def test_noise_has_no_mean_retention(tmp_path):
    entities = conditions("a")
    captured = columns(np.zeros(len(entities)))
    summary = transfer(tmp_path, entities, {"pl": captured, "en": captured})["transfer_summary"]
    assert summary["mean_retention"].isna().all() and summary["cells_without_signal"].all()


def test_a_domain_with_one_side_only_is_not_pooled():
    entities = conditions("ab").query("domain == 'a' or condition == 'known'")
    assert set(entities["domain"][Source(CONTRAST, "pl", None).rows(entities)]) == {"a"}


@pytest.mark.filterwarnings("error")
def test_too_few_names_are_said_in_words(tmp_path):
    entities = conditions("a", size=2)
    cells = transfer(tmp_path, entities, dict.fromkeys("xy", columns(np.zeros(4))), domains=(None, "a"))["transfer"]
    assert cells["retention"].isna().all()
    assert cells["note"].str.contains("too few names").all()
