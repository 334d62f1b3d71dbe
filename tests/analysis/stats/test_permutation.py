import numpy as np
import pytest
from scipy.stats import binom
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from familiar.analysis.method import Method
from familiar.analysis.stats import (
    ProbeTest,
    cells_chance,
    folds,
    ngram_chance,
    permutation,
    probe_chance,
    splits,
    splitting,
    sweep_probe,
)
from familiar.harness.entities.spelling import ngram_model
from support.captures import random_names

METHOD = Method(permutations=99)


def null_data(seed, rows=50, layers=3, width=24):
    generator = np.random.default_rng(seed)
    mixing = generator.normal(size=(width, width))
    return (
        generator.normal(size=(layers, rows, width)) @ mixing,
        random_names(rows, generator),
        np.arange(rows) < 0.6 * rows,
    )


def test_one_product_refits_ridge_for_every_shuffle():
    stack, names, labels = null_data(0)
    stack[0, :, 0], stack[0, :, 1] = 0.1, 1e5 + stack[0, :, 1]  # a constant column, and one far from the origin
    _, fold, shuffled = permutation._shuffle(names, labels, METHOD, None)
    fast = permutation._ridge_predictions(permutation._standardised_gram(stack[0]), 2.5, fold, shuffled)
    standard = StandardScaler().fit_transform(stack[0])
    assert (shuffled[0] == labels).all()
    for shuffle in (0, 1, 99):
        for training, held_out in splits(fold):
            targets = shuffled[shuffle, training] - shuffled[shuffle, training].mean()
            plain = Ridge(2.5, fit_intercept=False).fit(standard[training], targets)
            assert fast[shuffle, held_out] == pytest.approx(plain.predict(standard[held_out]), abs=1e-4)


def test_over_200_null_data_sets_one_in_twenty_is_called_above_chance():
    called = np.zeros(2)
    for seed in range(200):
        stack, names, labels = null_data(seed)
        probe = probe_chance(stack.__getitem__, range(3), names, labels, METHOD)
        called += probe.above, cells_chance(stack[0], names, labels, METHOD).above
    low, high = binom.interval(0.99, 200, 0.05)
    assert low <= called.min() <= called.max() <= high


def test_a_signal_in_one_layer_is_found():
    stack, names, labels = null_data(0)
    stack[1] += 4 * labels[:, None]
    assert probe_chance(stack.__getitem__, range(3), names, labels, METHOD).p_value == 0.01
    assert cells_chance(-stack[1], names, labels, METHOD).p_value == 0.01


def test_a_sweep_takes_every_layer_through_the_test():
    stack, names, labels = null_data(0)
    test = ProbeTest(stack.__getitem__, names, labels, METHOD)
    sweep_probe(test.read, range(3), names, labels, METHOD)
    assert test.chance() == probe_chance(stack.__getitem__, range(3), names, labels, METHOD)
    assert test.chance().floor > probe_chance(stack.__getitem__, [2], names, labels, METHOD).floor


def test_the_spelling_test_equals_a_plain_refit_for_every_shuffle():
    _, names, labels = null_data(0)
    method = Method(permutations=19)
    _, fold, shuffled = permutation._shuffle(names, labels, method, None)
    features = ngram_model()[0].fit_transform(names).toarray()
    features -= features.mean(axis=0)
    predictions = np.empty(shuffled.shape)
    for training, held_out in splits(fold):
        plain = Ridge(4, fit_intercept=False).fit(features[training], shuffled.T[training] - labels[training].mean())
        predictions[:, held_out] = plain.predict(features[held_out]).T
    areas = np.array(list(map(roc_auc_score, shuffled, predictions)))
    expected = np.mean(areas >= areas[0] - 1e-12), np.quantile(areas[1:], 0.95)
    assert ngram_chance(names, labels, method) == pytest.approx(expected)
    marked = [name + "ski" * label for name, label in zip(names, labels.tolist(), strict=True)]
    assert ngram_chance(marked, labels, METHOD).p_value == 0.01
    assert np.isnan(ngram_chance("abcdef", [True, False] * 3, METHOD).p_value)  # no n-gram is shared


def test_rows_of_one_name_are_shuffled_as_one_and_a_triplet_within_itself():
    names, labels = np.repeat(np.arange(30), 3), np.repeat(np.arange(30) < 15, 3)
    _, fold, shuffled = permutation._shuffle(names, labels, METHOD, None)
    assert (shuffled.reshape(100, 30, 3).sum(axis=2) % 3 == 0).all()
    assert (fold == folds(names, labels, METHOD)).all()
    assert all((shuffled[:, held_out].sum(axis=1) == 9).all() for _, held_out in splits(fold))
    *_, shuffled = permutation._shuffle(names, np.arange(90) % 3 == 0, METHOD, None)
    assert (shuffled.reshape(100, 30, 3).sum(axis=2) == 1).all()
    assert shuffled[1:, 1::3].mean() == pytest.approx(1 / 3, abs=0.05)


def test_reading_the_domain_is_not_reading_the_label():
    stack, names, _ = null_data(0, rows=100)
    domain = np.arange(100) < 50
    labels = np.where(domain, np.arange(100) % 10 > 0, np.arange(100) % 10 == 0)
    stack += 9 * domain[:, None]
    assert probe_chance(stack.__getitem__, range(3), names, labels, METHOD).above
    assert not probe_chance(stack.__getitem__, range(3), names, labels, METHOD, blocks=domain).above


def test_a_large_class_is_tested_on_a_subset_and_a_tiny_one_not_at_all(monkeypatch):
    stack, names, labels = null_data(0)
    monkeypatch.setattr(splitting, "SEARCH_NAMES_PER_CLASS", 25)
    rows, *_ = permutation._shuffle(names, labels, METHOD, None)
    assert (labels[rows].sum(), (~labels[rows]).sum()) == (25, 20)
    untested = probe_chance(stack.__getitem__, range(3), names, np.arange(50) < 1, METHOD)
    assert np.isnan(untested.p_value)
    assert not untested.above
