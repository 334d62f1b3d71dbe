import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from familiar.harness.engine import Engine
from familiar.harness.engine.readouts.spectra import spectra, tracked_layers
from familiar.harness.rows import Trace
from support import plain
from support.models import BOS, END_OF_TURN, FAMILIES, LAYERS, PAD
from support.plain import PROMPTS, TOKENIZER, assert_close, model_and_engine, run

ANSWERS = [tuple(np.random.default_rng(n).integers(5, 200, n).tolist()) for n in (1, 2, 7, 8, 15, 20)]


def expected_record(model, prompt, answer):
    start, count = len(plain.render(prompt).ids), len(answer)
    seen = plain.forward(model, [*plain.render(prompt).ids, *answer])
    layers = [states[start:] for states in seen["residual"][1:]]
    cores = []
    for states, weights in zip(layers, seen["attention"], strict=True):
        order = np.argsort(-weights[:, -1, start:].mean(axis=0), kind="stable")
        cores.append(states[order[: math.ceil(Fraction(2, 5) * count)]].mean(axis=0))
    joined = np.hstack(layers)
    steps = [plain.eigentrack(joined[max(0, end - 8) : end]) for end in range(2, count + 1)]
    return {
        "n_tokens": start,
        "answer_tokens": count,
        "magnitude.first": np.array([np.abs(values[start]).mean() for values in seen["down_input"]]),
        "breadth": np.mean([np.linalg.norm(states - states.mean(axis=0), axis=1) for states in layers]),
        "drift": np.linalg.norm(np.diff(cores, axis=0), axis=1).mean(),
        "spectra": np.array(steps or [np.zeros(16)]),
        "last_state": layers[-1][-1],
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_features_equal_their_slow_versions(family):
    model, engine = model_and_engine(family)
    rows = [Trace(PROMPTS[index % 3], answer) for index, answer in enumerate(ANSWERS)]
    for row, record in zip(rows, run(engine, rows), strict=True):
        assert_close(record, expected_record(model, row.prompt, row.answer))


def test_the_plain_path_gives_the_same_features():
    model, _ = model_and_engine("gemma3")
    [record] = run(Engine(model, TOKENIZER, fast=False), [Trace(PROMPTS[0], ANSWERS[-1])])
    assert_close(record, expected_record(model, PROMPTS[0], ANSWERS[-1]))


def test_without_features_only_the_magnitude_is_read():
    model, engine = model_and_engine("qwen3")
    [record] = run(engine, [Trace(PROMPTS[0], ANSWERS[2], features=False)])
    expected = expected_record(model, PROMPTS[0], ANSWERS[2])
    assert_close(record, {name: expected[name] for name in ("n_tokens", "answer_tokens", "magnitude.first")})


@pytest.mark.parametrize(
    ("answer", "read"), [((BOS, 9, PAD, 10, PAD), (9, PAD, 10)), ((PAD, BOS), (PAD,)), ((), (END_OF_TURN,))]
)
def test_special_tokens_are_trimmed_but_one_token_always_remains(answer, read):
    model, engine = model_and_engine("llama")
    assert_close(run(engine, [Trace(PROMPTS[0], answer)])[0], expected_record(model, PROMPTS[0], read))


def test_the_slow_version_gives_the_published_features():
    window = np.eye(3, 12) * [[3], [2], [1]]
    published = [3, 1.3333, 0.3333, 0, 0, 2.25, 4, 0.8305, 1.2099, 4.6667, 1.3333, 2.2944, 15.8306, 3.3740, 0.6429, 1]
    assert plain.eigentrack(window, corrected=False) == pytest.approx(published, abs=1e-4)
    ours = spectra(torch.tensor(window @ window.T)[None], 12)[0, -1]
    assert ours.tolist() == pytest.approx(plain.eigentrack(window), abs=1e-5)


def test_noise_lies_on_the_marchenko_pastur_law():
    noise = np.random.default_rng(0).normal(size=(8, 20_000))
    assert spectra(torch.tensor(noise @ noise.T)[None], 20_000)[0, -1, 13] < 0.02


def test_tracked_layers():
    assert tracked_layers(48) == [1, 8, 14, 21, 28, 35, 41, 48]
    assert tracked_layers(LAYERS) == [1, 2, 3, 4]
