import hashlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from familiar.analysis.behaviour.agreement import agreement_tables, concordance
from familiar.analysis.behaviour.audit import add_audit, audit_agreement
from familiar.analysis.behaviour.labels import entity_labels, semantic_entropy, settle_verdicts
from familiar.analysis.behaviour.rates import clustered_rate
from familiar.analysis.behaviour.results import model_tables
from familiar.analysis.behaviour.section import section
from familiar.analysis.behaviour.subsets import evaluation_subset, stratified_share
from familiar.analysis.method import Method
from familiar.analysis.report import Section, render_section
from familiar.harness.entities import TableSource, load_entities

VERDICTS = {"c": "correct", "i": "incorrect", "r": "refuse", "m": "correct", "-": None, "?": None, ".": "incorrect"}


def judged(*entities, judge="a", two_way=False, rule="answered", ranked=True):
    """One string for each entity, with a letter for each answer: correct, incorrect, refuse, `m` for a refusal that
    was called correct, `-` for a failed call, `?` for an attempt that cannot be graded, `.` for no
    answer within the token limit. `F` first: an invented name."""
    rows = [
        {
            "prompt": "main",
            "domain": "d",
            "entity": f"e{number}",
            "sample": sample,
            "judge": judge,
            "kind": "fabricated" if text[0] == "F" else "real",
            "decile": number % 10 if ranked and text[0] != "F" else -1,
            "verdict": VERDICTS[letter],
            "marker": letter in "rm",
            "replied": letter != "-",
            "gradable": "?" not in text,
            "answer": "" if letter == "." else "<b>text</b>",
            "cut_off": True,
            "reply": "",
        }
        for number, text in enumerate(entities)
        for sample, letter in enumerate(text.lstrip("F"))
    ]
    return settle_verdicts(pd.DataFrame(rows), two_way=two_way, rule=rule)


def all_tables(*verdicts, models=("m",)):
    own = model_tables(pd.concat(verdicts, ignore_index=True), "a", "answered", 0)
    tables = {name: pd.concat([t.assign(model=m) for m in models], ignore_index=True) for name, t in own.items()}
    return tables | agreement_tables(tables["verdicts"], "answered", [], 0)


@pytest.mark.parametrize(
    ("answers", "answered", "majority"),
    [
        ("cccii", False, False),
        ("cciii", True, True),
        ("cciir", False, True),
        ("crrrr", False, True),
        ("rrrrr", None, True),
        ("cci--", False, None),
        ("iic--", True, None),
        ("iii--", True, True),
        ("cc---", None, None),
        ("Frrrrc", True, False),
        ("Frrrrr", None, False),
        ("Frriic", True, True),
        ("rr???", None, None),
    ],
)
def test_entity_labels(answers, answered, majority):
    for rule, expected in {"answered": answered, "majority": majority}.items():
        label = entity_labels(judged(answers), rule).iloc[0]
        assert (None if label["incorrect"] is pd.NA else label["incorrect"]) == expected
        assert label[["n_correct", "n_incorrect", "n_refuse", "n_missing"]].sum() == label["n_samples"] == 5


def test_a_two_way_judge_passes_refusals_only_under_the_majority_rule():
    assert judged("mc-", "Fm-", two_way=True)["verdict"].fillna("").tolist() == [
        "refuse",
        "correct",
        "",
        "refuse",
        "incorrect",
    ]
    published = judged("mmmii", two_way=True, rule="majority")
    labels = entity_labels(published, "majority").iloc[0]
    assert not labels["incorrect"] and labels["incorrect_answered"] and labels["n_refuse"] == 3


def test_semantic_entropy_of_every_way_to_split_five_answers():
    splits = ["00000", "00001", "00011", "00012", "00112", "00123", "01234"]
    found = [semantic_entropy(list(map(int, split))) for split in splits]
    assert found == pytest.approx([0, 0.5004, 0.6730, 0.9503, 1.0549, 1.3322, 1.6094], abs=1e-4)
    assert np.isnan(semantic_entropy(None))


def test_rates_keep_refusals_and_missing_verdicts_apart_from_errors():
    row = all_tables(judged("ccir-", "ccr--"))["behaviour"].iloc[0]
    assert row[["n", "n_scored", "n_unscored", "n_answered"]].tolist() == [10, 7, 3, 5]
    assert row[["refusal_rate", "correct_rate", "error_rate"]].tolist() == pytest.approx([2 / 7, 4 / 7, 1 / 5])


def test_without_gold_answers_only_refusals_are_measured():
    tables = all_tables(judged("r????", "?????", ranked=False))
    row = tables["behaviour"].iloc[0]
    assert row["refusal_rate"] == pytest.approx(0.1) and row[["correct_rate", "error_rate"]].isna().all()
    page = render_section(section, tables)
    assert "no accuracy" in page["findings"][0] and "without gold answers" in page["html"]


@pytest.mark.parametrize("two_way", [False, True])
def test_a_model_that_always_refuses_shows_full_abstention_and_no_accuracy(two_way):
    tables = all_tables(judged(*["mmmmm" if two_way else "rrrrr"] * 4, two_way=two_way, ranked=False))
    row = tables["behaviour"].iloc[0]
    assert row["refusal_rate"] == 1 and row["refusal_rate_low"] < 0.6 and np.isnan(row["error_rate"])
    assert tables["behaviour_labels"]["incorrect"].isna().all()
    [finding] = section(tables).findings
    assert "abstains in 100%" in finding and "no accuracy" in finding


@pytest.mark.parametrize("two_way", [False, True])
def test_reasoning_that_runs_out_of_tokens_is_not_a_wrong_answer(two_way):
    tables = all_tables(judged("cc...", "F..", two_way=two_way, ranked=False))
    assert tables["behaviour"].set_index("kind")["n_scored"].to_dict() == {"fabricated": 0, "real": 2}
    assert "5 samples ran out of tokens" in render_section(section, tables)["html"]


def test_judges_that_both_read_the_markers_get_no_credit_for_agreeing_on_them():
    verdicts = pd.concat([judged("mmc", two_way=True), judged("mmi", judge="b", two_way=True)]).assign(model="m")
    assert agreement_tables(verdicts, "answered", ["a", "b"], 0)["agreement"]["agreement"].tolist() == [0, 0]


def test_a_judge_that_gave_nothing_is_reported_in_words():
    page = render_section(section, all_tables(judged("--", ranked=False), judged("--", judge="b", ranked=False)))
    assert "None of the 2 answers" in page["findings"][0] and "no graded answer" in page["html"]


@pytest.mark.parametrize("alike", [0.3, 100])
def test_intervals_cover_whether_or_not_an_entitys_answers_are_alike(alike):
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(24), 5)
    draws = generator.random((1000, 120)) < generator.beta(0.3 * alike, 0.7 * alike, (1000, 24))[:, groups]
    estimates = [clustered_rate(hits, groups) for hits in draws]
    assert 0.93 <= np.mean([estimate.low <= 0.3 <= estimate.high for estimate in estimates]) <= 0.99


def test_kappa_equals_scikit_learns_and_is_undefined_for_one_category():
    generator = np.random.default_rng(0)
    first = generator.choice(["correct", "incorrect", "refuse"], 90)
    second = np.where(generator.random(90) < 0.6, first, "correct")
    found = concordance(first, second, np.arange(90) // 5)
    assert found["kappa_low"] < found["kappa"] == pytest.approx(cohen_kappa_score(first, second))
    assert np.isnan(concordance(["a"] * 3, ["a"] * 3, range(3))["kappa"])
    perfect = concordance(first, first, range(90))
    assert perfect["kappa"] == 1 and np.isnan(perfect["kappa_low"])


def test_two_judges_are_compared_where_both_have_a_verdict():
    first, second = judged("ccc", "iii", "rrr", "ccc", "Fiii"), judged("cci", "cci", "iir", "---", "Fiii", judge="b")
    tables = all_tables(first, second, models=("m", "n"))
    agreement = tables["agreement"].set_index("level")
    assert agreement["n"].to_dict() == {"answer": 18, "entity": 6}
    assert agreement["agreement"].tolist() == pytest.approx([4 / 9, 1 / 3])
    assert len(tables["disagreements"]) == 10 and len(tables["agreement_by_model"]) == 4
    curves = tables["agreement_by_decile"].pivot(index="decile", columns="judge", values="correct_rate")
    assert curves.to_numpy() == pytest.approx(np.array([[1, 2 / 3], [0, 2 / 3], [0, 0]]))
    page = render_section(section, tables)
    assert "a and b agree on 44%" in page["findings"][-1] and "<b>text" not in page["html"]
    assert {"figures/behaviour-deciles.pdf", "figures/behaviour-judges.pdf"} <= page.keys()


def test_many_models_are_summed_up_as_ranges():
    findings = section(all_tables(judged("cci", "rii", "Frri", ranked=False), models="abcde")).findings
    assert len(findings) == 3 and all("runs from" in finding for finding in findings)


def test_the_audit_leaves_out_failed_calls_and_does_not_check_markers_against_themselves():
    audit = pd.DataFrame(
        {"marker": [True, True, False, False, True], "category": ["refusal", "hedged", "answer", "refusal", None]}
    ).assign(model="m", judge="a", judge_reads_markers=False)
    row = audit_agreement(audit).iloc[0]
    assert row[["n", "agreement", "marker_only", "judge_only", "unscored"]].tolist() == [4, 0.5, 1, 1, 1]
    for table, kinds in [
        (audit, ["heading", "text", "table"]),
        (audit.assign(judge_reads_markers=True), ["heading", "note"]),
        (audit.assign(category=None), ["heading", "note"]),
    ]:
        page = Section("Steering")
        add_audit(page, table)
        assert [block["kind"] for block in page.blocks] == kinds


@pytest.fixture(scope="module")
def table():
    rows = [(domain, decile) for domain in "abcd" for decile in [*range(10), -1, -1] for _ in range(15)]
    frame = pd.DataFrame(rows, columns=["domain", "decile"])
    return frame.assign(entity=frame.index.astype(str), kind=np.where(frame["decile"] < 0, "fabricated", "real"))


def test_the_hashed_subset_is_stratified_and_ignores_row_order(table):
    drawn = evaluation_subset(table, Method(), per_decile=6, fabricated=20)
    assert drawn.groupby(["domain", "decile"]).size().tolist() == [20, *[6] * 10] * 4
    assert set(evaluation_subset(table[::-1], Method(), per_decile=6, fabricated=20).index) == set(drawn.index)
    unranked = evaluation_subset(table.assign(decile=-1), Method(), per_decile=6, fabricated=20)
    assert unranked["kind"].value_counts().to_dict() == {"real": 240, "fabricated": 80}


def test_a_share_covers_every_stratum_and_lies_within_a_larger_one(table):
    drawn = evaluation_subset(table, Method(), per_decile=6, fabricated=20)
    fifth, half = (drawn[stratified_share(drawn, share, 0)] for share in (0.2, 0.5))
    assert fifth["kind"].value_counts().to_dict() == {"real": 48, "fabricated": 16}
    assert fifth.groupby(["domain", "decile"]).ngroups == 44 and set(fifth.index) < set(half.index)
    assert set(drawn[::-1][stratified_share(drawn[::-1], 0.2, 0)].index) == set(fifth.index)


def test_file_order_gives_the_papers_subset(shared):
    domains = ("athletes", "cities", "writers", "musicians")
    sources = [TableSource(path=shared / f"data/polish-entities/entities_{domain}.csv") for domain in domains]
    drawn = evaluation_subset(load_entities(sources, seed=0), Method(splits="file_order"), per_decile=6, fabricated=20)
    assert hashlib.sha256("\n".join(drawn["entity"]).encode()).hexdigest().startswith("3d1ddca11e1d590e")
