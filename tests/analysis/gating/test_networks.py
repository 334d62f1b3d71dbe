import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from familiar.analysis.gating.after import MIND_PENALTIES, d2hscore, eigentrack, mind
from familiar.analysis.gating.networks import gru_layers, gru_probabilities, mlp_probabilities
from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, folds, splits
from support.captures import random_names, stored


def plain_gru(sequences, labels, training, layers, epochs):
    """One network from torch's own modules, one sequence at a time."""
    embed, gru, head = torch.nn.Linear(16, 16), torch.nn.GRU(16, 16), torch.nn.Linear(16, 1)
    parameters = [embed.weight, embed.bias, gru.weight_ih_l0, gru.bias_ih_l0, gru.weight_hh_l0, gru.bias_hh_l0]
    parameters += [head.weight, head.bias]
    for parameter, start in zip(parameters, [tensor for layer in layers for tensor in layer], strict=True):
        parameter.data = start.detach().T.reshape(parameter.shape).clone()
    steps = np.concatenate([sequences[row] for row in np.flatnonzero(training)])
    inputs = [torch.tensor((each - steps.mean(0)) / (steps.std(0) + 1e-8), dtype=torch.float32) for each in sequences]

    def logits():
        return torch.cat([head(gru(embed(each).relu())[0][-1]) for each in inputs])

    optimiser = torch.optim.Adam(parameters, lr=0.01)
    for _ in range(epochs):
        optimiser.zero_grad()
        torch.nn.BCEWithLogitsLoss()(logits()[training], torch.tensor(labels[training]).float()).backward()
        optimiser.step()
    return logits().sigmoid().detach().numpy()


def test_the_batched_gru_equals_torch_modules_trained_one_by_one():
    generator = np.random.default_rng(0)
    sequences = [generator.normal(3, 2, size=(length, 16)) for length in (3, 1, 7, 2, 7, 5, 1, 4, 3)]
    labels, training = np.arange(9) % 2 == 0, np.arange(9) % 3 != np.arange(3)[:, None]
    fast = gru_probabilities(sequences, labels, training, seed=5, epochs=12)
    for network, mask in enumerate(training):
        layers = [(weights[network], biases[network]) for weights, biases in gru_layers(3, 16, seed=5)]
        assert fast[network] == pytest.approx(plain_gru(sequences, labels, mask, layers, epochs=12), abs=1e-4)


def wide_states(rows, width, strength, seed=0):
    """A few shared factors and much noise, as in a model's last layer. The first factor carries the label."""
    generator = np.random.default_rng(seed)
    labels = generator.random(rows) < 0.4
    factors = generator.normal(size=(rows, 12))
    factors[:, 0] += strength * labels
    return (factors @ generator.normal(size=(12, width)) + 3 * generator.normal(size=(rows, width))).astype("f"), labels


def test_held_out_labels_and_states_do_not_reach_the_networks():
    states, labels = wide_states(30, 50, strength=2)
    training = (np.arange(30) < 20)[None]
    flipped, moved = labels ^ ~training[0], states + 100 * (np.arange(30) == 29)[:, None]
    for fit in (
        lambda x, y: mlp_probabilities(x, y, training, np.ones(1), seed=0),
        lambda x, y: gru_probabilities(list(x[:, :48].reshape(30, 3, 16)), y, training, seed=0, epochs=10),
    ):
        assert fit(states, labels)[0, :29] == pytest.approx(fit(moved, flipped)[0, :29], abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mlp_reaches_the_solution_of_scikit_learn():
    states, labels = wide_states(120, 100, strength=2)
    training = np.arange(120) < 60
    reference = make_pipeline(StandardScaler(), MLPClassifier((256,), alpha=10, max_iter=1000, random_state=0))
    slow = reference.fit(states[training], labels[training]).predict_proba(states)[:, 1]
    fast = mlp_probabilities(states, labels, training[None], np.array([10.0]), seed=0)[0]
    assert fast == pytest.approx(slow, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mind_is_as_good_as_the_grid_search_of_scikit_learn(tmp_path):
    states, labels = wide_states(150, 300, strength=1.5)
    names = pd.Series(random_names(150, np.random.default_rng(0)))
    search = GridSearchCV(
        make_pipeline(StandardScaler(), MLPClassifier((256,), max_iter=1000, random_state=0)),
        {"mlpclassifier__alpha": MIND_PENALTIES},
        scoring="roc_auc",
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
    )
    slow = cross_val_predict(search, states, labels, cv=splits(folds(names, labels, Method())), method="predict_proba")
    fast = mind(stored(tmp_path, {"last_state": states}), names, pd.Series(labels), Method())["risk"]
    assert auroc(labels, fast) >= auroc(labels, slow[:, 1]) - 0.02


@pytest.mark.parametrize("gate", [eigentrack, mind])
def test_a_trained_gate_learns_a_signal_and_scores_only_labelled_rows(gate, tmp_path):
    generator = np.random.default_rng(0)
    labels = np.arange(44) % 2 == 0
    spectra = [generator.normal(label, size=(generator.integers(1, 4), 16)) for label in labels]
    traces = stored(tmp_path, {"spectra": spectra, "last_state": [steps[-1] for steps in spectra]})
    names, target = pd.Series(random_names(44, generator)), pd.Series([*labels[:40], *[None] * 4], dtype="boolean")
    risk = gate(traces, names, target, Method())["risk"]
    assert auroc(labels[:40], risk[:40]) > 0.9
    assert np.isnan(risk[40:]).all()
    assert np.isnan(gate(traces, names, target | True, Method())["risk"]).all()


def test_d2hscore_by_hand_and_scaled_without_the_scored_name(tmp_path):
    names, traces = pd.Series(list("abcd")), stored(tmp_path, {"breadth": [1.0, 2.0, 3.0, 5.0], "drift": [7.0] * 4})
    assert d2hscore(traces, names, Method(selection="in_sample"))["risk"] == pytest.approx([0, -1 / 8, -1 / 4, -1 / 2])
    assert d2hscore(traces, names, Method())["risk"] == pytest.approx([1 / 6, -1 / 8, -1 / 4, -1])
