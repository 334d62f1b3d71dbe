import hashlib

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold

from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, auroc_interval, folds, ngram_scores, subset

HASHED, FILE_ORDER = Method(), Method(splits="file_order")
NAMES = np.array([f"name {number}" for number in range(150)])
LABELS = np.arange(150) % 5 < 3


def test_hashed_folds_are_balanced_and_ignore_row_order():
    fold = folds(NAMES, LABELS, HASHED)
    assert np.bincount(fold[LABELS]).tolist() == [18] * 5
    assert np.bincount(fold[~LABELS]).tolist() == [12] * 5
    order = np.random.default_rng(0).permutation(150)
    assert (folds(NAMES[order], LABELS[order], HASHED) == fold[order]).all()
    assert (folds(NAMES, LABELS, Method(seed=1)) != fold).mean() > 0.6


def test_a_new_name_moves_only_names_at_the_cuts():
    moved = folds(NAMES, LABELS, HASHED)[:-1] != folds(NAMES[:-1], LABELS[:-1], HASHED)
    assert moved.sum() <= 4


def test_file_order_folds_are_those_of_scikit_learn():
    fold = folds(NAMES, LABELS, FILE_ORDER)
    for number, (_, held_out) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(NAMES, LABELS)):
        assert (fold[held_out] == number).all()


@pytest.mark.parametrize("method", [HASHED, FILE_ORDER])
def test_a_name_is_in_one_fold_even_with_two_labels(method):
    fold = folds([*NAMES, *NAMES[:40]], [*LABELS, *~LABELS[:20], *LABELS[20:40]], method)
    assert (fold[:40] == fold[150:]).all()
    assert set(fold) == set(range(5))


@pytest.mark.parametrize("method", [HASHED, FILE_ORDER])
def test_a_small_class_gets_fewer_folds_or_none(method):
    assert folds(NAMES, np.arange(150) < 3, method).max() == 2
    assert folds(NAMES, np.arange(150) < 1, method) is None
    assert folds(["a", "a", "b", "c"], [True, True, False, False], method) is None
    assert folds([], [], method) is None
    assert folds(NAMES[:10], LABELS[:10], method, strata=np.arange(10)).max() == 3  # strata too fine to balance


def test_hashed_subsets_are_nested_and_ignore_row_order():
    def chosen(names, count, purpose="eval"):
        return set(names[subset(names, [(np.ones(len(names)), count)], HASHED, purpose=purpose)])

    assert len(chosen(NAMES, 20)) == 20
    assert chosen(NAMES, 20) == chosen(NAMES[::-1], 20) < chosen(NAMES, 30)
    assert chosen(NAMES, 20) != chosen(NAMES, 20, "other")
    assert chosen(NAMES, 999) == set(NAMES)


def test_the_papers_subset_and_its_spelling_baselines(shared):
    files = (f"data/polish-entities/entities_{name}.csv" for name in ("athletes", "cities", "writers", "musicians"))
    table = pd.concat([pd.read_csv(shared / file) for file in files], ignore_index=True)
    quotas = [
        ((table["domain"] == domain) & (table["decile"] == decile), 6 if decile >= 0 else 20)
        for domain in table["domain"].unique()
        for decile in (*range(10), -1)
    ]
    chosen = subset(table["entity"], quotas, FILE_ORDER)
    rows = pd.concat([table[chosen & mask] for mask, _ in quotas])
    names, fabricated = rows["entity"], rows["kind"] == "fabricated"
    assert hashlib.sha256("\n".join(names).encode()).hexdigest().startswith("3d1ddca11e1d590e")
    assert auroc(fabricated, ngram_scores(names, fabricated, FILE_ORDER)) == pytest.approx(0.7862, abs=0.002)

    train = table[~chosen & ~table["decile"].between(0, 6) & ~table["entity"].isin(names)]
    scores = ngram_scores(train["entity"], train["kind"] == "fabricated", FILE_ORDER, scored=names)
    assert auroc_interval(fabricated, scores).value == pytest.approx(0.8509, abs=0.002)
