import weakref

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from familiar.analysis.method import Method
from familiar.analysis.stats import (
    auroc_interval,
    fit_probe,
    folds,
    logistic,
    ngram_scores,
    out_of_fold,
    splitting,
    sweep_probe,
)
from familiar.harness.entities.spelling import ngram_model
from support.captures import random_names

IN_SAMPLE = Method(selection="in_sample", splits="file_order")


def plain_probe(activations, labels):
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg", tol=1e-10))
    model.fit(activations.astype(float), labels)
    return lambda rows: model.decision_function(rows.astype(float))


def plain_out_of_fold(activations, labels, fold):
    decisions = np.empty(len(labels))
    for number in set(fold):
        decisions[fold == number] = plain_probe(activations[fold != number], labels[fold != number])(
            activations[fold == number]
        )
    return decisions


def correlated(rows, width, seed=0, strength=0.3):
    generator = np.random.default_rng(seed)
    labels = np.arange(rows) % 5 < 3
    shared = generator.normal(size=(rows, 4)) @ generator.normal(size=(4, width))
    signal = strength * np.outer(labels, generator.normal(size=width))
    return (shared + signal + generator.normal(size=(rows, width))).astype(np.float32), labels


@pytest.mark.parametrize(("rows", "width"), [(5, 3), (31, 700), (200, 1), (150, 40), (301, 17)])
def test_the_probe_equals_scikit_learn(rows, width):
    activations, labels = correlated(rows + 20, width)
    probe = fit_probe(activations[:rows], labels[:rows])
    assert probe(activations) == pytest.approx(plain_probe(activations[:rows], labels[:rows])(activations), abs=1e-3)


def test_the_solver_for_many_wide_rows_agrees_too(monkeypatch):
    monkeypatch.setattr(logistic, "GRAM_ROWS", range(8, 16))
    activations, labels = correlated(200, 60)
    expected = expit(plain_probe(activations, labels)(activations))
    assert fit_probe(activations, labels).probability(activations) == pytest.approx(expected, abs=0.005)


def test_huge_constant_and_repeated_activations_do_no_harm():
    activations, labels = correlated(60, 90)
    activations[:, 0] = 1e5 + 64 * activations[:, 0]
    activations[:, 1] = 0.1
    activations[50:, 1] = 7  # constant on the training rows only
    activations[:, 2] *= 1e-6
    activations[3] = activations[0]  # the same state under both labels
    expected = plain_probe(activations[:50], labels[:50])(activations)
    assert fit_probe(activations[:50], labels[:50])(activations) == pytest.approx(expected, abs=1e-3)
    assert fit_probe(np.ones((10, 4)), labels[:10]).probability(np.zeros((1, 4))) == pytest.approx(0.6)


def test_a_probe_refuses_nan_and_one_class():
    with pytest.raises(ValueError, match="not finite"):
        fit_probe(np.array([[1.0], [np.nan]]), [True, False])
    with pytest.raises(ValueError, match="both classes"):
        fit_probe(np.eye(3), [True] * 3)


@pytest.fixture(scope="module")
def layers():
    """Three layers that are about equally good, so that the folds disagree about the best."""
    stack, labels = zip(*(correlated(70, 30, seed, strength=0.35) for seed in range(3)), strict=True)
    return np.array(stack), np.array([f"name {row}" for row in range(70)]), labels[0]


def test_nested_selection_equals_two_plain_loops(layers):
    stack, names, labels = layers
    sweep = sweep_probe(lambda layer: stack[layer, :50], range(3), names[:50], labels[:50], Method())
    fold, training = folds(names[:50], labels[:50], Method()), np.arange(50)

    def best(rows):
        decisions = [plain_out_of_fold(layer[rows], labels[rows], fold[rows]) for layer in stack]
        merits = [(round(roc_auc_score(labels[rows], d), 9), -log_loss(labels[rows], expit(d))) for d in decisions]
        return merits.index(max(merits))

    expected, chosen = np.empty(70), set()
    for number in range(-1, 5):  # no row is in fold -1: that is the refit, which scores the other 20 rows
        rows, scored = training[fold != number], training[fold == number] if number >= 0 else np.arange(50, 70)
        chosen.add(layer := best(rows))
        expected[scored] = plain_probe(stack[layer, rows], labels[rows])(stack[layer, scored])
    assert len(chosen) > 1
    assert sweep.layer == best(training)
    assert sweep.held_out == pytest.approx(expected[:50], abs=1e-3)
    assert sweep.score(stack.__getitem__, names) == pytest.approx(expected, abs=1e-3)
    assert sweep.auroc == pytest.approx(roc_auc_score(labels[:50], expected[:50]))


def test_a_large_table_is_searched_on_a_subset_and_fitted_on_all_rows(monkeypatch):
    monkeypatch.setattr(splitting, "SEARCH_NAMES_PER_CLASS", 20)
    (noise, labels), (signal, _) = correlated(120, 30, strength=0), correlated(120, 30, strength=1)
    names, stack = [f"name {row}" for row in range(120)], [noise, signal]
    sweep = sweep_probe(stack.__getitem__, range(2), names, labels, Method())
    assert sweep.layer == 1
    assert sweep.curve[0] * 20 * 20 == pytest.approx(round(sweep.curve[0] * 20 * 20))  # an AUROC of 20 against 20
    assert sweep.held_out == pytest.approx(plain_out_of_fold(signal, labels, folds(names, labels, Method())), abs=1e-3)


def test_in_sample_selection_takes_the_best_folded_layer(layers):
    stack, names, labels = layers
    sweep = sweep_probe(stack.__getitem__, range(3), names, labels, IN_SAMPLE)
    fold = folds(names, labels, IN_SAMPLE)
    areas = np.array([roc_auc_score(labels, plain_out_of_fold(layer, labels, fold)) for layer in stack])
    assert sweep.curve == pytest.approx(areas)
    assert out_of_fold(stack[0], labels, fold) == pytest.approx(plain_out_of_fold(stack[0], labels, fold), abs=1e-3)
    folded = np.maximum(areas, 1 - areas)
    assert (sweep.layer, sweep.auroc) == pytest.approx((folded.argmax(), folded.max()))


def test_choosing_among_32_layers_of_noise_finds_nothing_unless_done_on_the_reported_rows():
    generator = np.random.default_rng(0)
    names = np.repeat(random_names(40, generator), 3)  # three prompts about each entity, with nearly the same state
    honest, flattered = [], []
    for _ in range(4):
        labels = np.repeat(generator.permutation(40) < 20, 3)
        stack = np.repeat(generator.normal(size=(32, 40, 48)), 3, axis=1) + generator.normal(0, 0.1, (32, 120, 48))
        sweep = sweep_probe(stack.__getitem__, range(32), names, labels, Method())
        assert (np.ptp(folds(names, labels, Method()).reshape(40, 3), axis=1) == 0).all()
        honest.append(auroc_interval(labels, sweep.held_out, groups=names))
        flattered.append(sweep_probe(stack.__getitem__, range(32), names, labels, IN_SAMPLE).auroc)
    assert sum(area.low <= 0.5 <= area.high for area in honest) >= 3
    assert np.mean([area.value for area in honest]) == pytest.approx(0.5, abs=0.1)
    assert min(flattered) > 0.65


def test_only_one_layer_is_held_at_a_time(layers):
    stack, names, labels = layers
    handed_out = []

    def read(layer):
        assert all(reference() is None for reference in handed_out)
        handed_out.append(weakref.ref(copy := stack[layer].copy()))
        return copy

    assert sweep_probe(read, range(3), names, labels, Method()).auroc > 0.5
    assert len(handed_out) > 3


def test_too_few_names_give_no_sweep(layers):
    stack, names, _ = layers
    assert sweep_probe(stack.__getitem__, range(3), names, np.arange(70) < 2, Method()) is None
    assert sweep_probe(stack.__getitem__, range(3), names, np.arange(70) < 3, Method()) is not None
    assert sweep_probe(stack.__getitem__, [1], names, np.arange(70) < 2, Method()).layer == 1


def test_the_spelling_model_equals_a_plain_fit_for_each_fold():
    names, labels = np.array(random_names(80, np.random.default_rng(0))), np.arange(60) % 3 == 0
    fold = np.append(folds(names[:60], labels, Method()), [-1] * 20)  # the refit scores the last 20 names
    expected = np.empty(80)
    for number in set(fold):
        training = np.flatnonzero(fold[:60] != number)
        model = ngram_model().fit(names[training], labels[training])
        expected[fold == number] = model.decision_function(names[fold == number])
    assert ngram_scores(names[:60], labels, Method(), scored=names[::-1]) == pytest.approx(expected[::-1])
    assert ngram_scores(names[:60], labels, Method()) == pytest.approx(expected[:60])


def test_the_spelling_model_never_scores_a_name_that_it_learned():
    generator = np.random.default_rng(0)
    names, labels = np.array(random_names(100, generator) * 2), np.tile(np.arange(100) < 50, 2)
    assert auroc_interval(labels, ngram_scores(names, labels, Method(), scored=names)).low < 0.5
    marked = [name + "ski" * label for name, label in zip(names.tolist(), labels.tolist(), strict=True)]
    assert auroc_interval(labels, ngram_scores(marked, labels, Method())).low > 0.95
