import dataclasses
import math

import pytest

from familiar.harness.errors import UserError
from familiar.harness.pins import Checkpoint, ModelPin
from familiar.harness.settings import validate
from familiar.jobs.experiments.steering.design import arms, grids_by_site, stays_put
from familiar.jobs.study import Study

GEMMA = ModelPin("gemma", Checkpoint("gemma", "0"), "float32", 48, 3840, 16, 0, "gemma", 12)
SMALL = dataclasses.replace(GEMMA, name="small", layers=4, width=64)


def settings(protocol="corrected", **steering):
    study = {"entities": "e.csv", "models": "m", "prompts": "{entity}?", "experiments": "steering"}
    return validate(study | {"protocol": protocol, "steering": steering}, Study, origin="study").steering


def planned(model, stated=None, **steering):
    chosen = settings(**steering)
    return arms(chosen, grids_by_site(chosen, model, stated or {}))


def doses(found, direction, decoding="greedy"):
    return sorted({arm.dose for arm in found if (arm.direction, arm.decoding) == (direction, decoding)})


def test_the_default_sweep_is_the_papers_forty_settings_in_each_position_mode():
    found = planned(GEMMA)
    for positions in ("all", "prompt_point"):
        steered = [arm for arm in found if arm.positions == positions and arm.decoding == "greedy" and arm.dose]
        assert len(steered) + 1 == 40
    alphas = {
        (arm.direction, arm.layer, round(arm.dose * math.sqrt(3840))) for arm in found if arm.decoding == "sampled"
    }
    assert {setting for setting in alphas if setting[2]} == {
        ("familiarity", 30, -24),
        ("familiarity", 30, 8),
        ("refusal", 44, -12),
    }


def test_a_dose_means_the_same_on_every_model_and_the_published_alpha_does_not():
    assert doses(planned(SMALL), "familiarity") == doses(planned(GEMMA), "familiarity")
    assert doses(planned(GEMMA, protocol="published"), "familiarity") == doses(planned(GEMMA), "familiarity")
    assert doses(planned(SMALL, protocol="published"), "familiarity")[-1] == 24 / 8
    assert doses(planned(SMALL, unit="alpha", familiarity={"doses": 4}), "familiarity") == [0, 0.5]
    assert settings().cross_fit and not settings("published").cross_fit


def test_controls_and_confirmations_follow_a_grid_of_ones_own():
    found = planned(SMALL, familiarity={"doses": [1, -2, 0, 0.5, -1]}, refusal={"doses": []})
    assert doses(found, "random_3") == [0.5, 1, 2]
    assert doses(found, "familiarity", "sampled") == [-2, 0, 1]
    assert doses(found, "refusal") == []


def test_layers_come_from_depths_and_only_the_main_one_is_sampled():
    found = planned(SMALL, familiarity={"depths": [0.5, 0.01, 0.9, 1]})
    assert [*dict.fromkeys(arm.layer for arm in found if arm.direction == "familiarity")] == [2, 1, 3]
    assert {arm.layer for arm in found if arm.direction == "random_1"} == {1, 2, 3}
    assert {arm.layer for arm in found if (arm.direction, arm.decoding) == ("familiarity", "sampled")} == {2}
    assert len(found) == len(set(found))


def test_a_direction_of_ones_own_needs_a_layer_and_stays_with_its_models():
    own = {"mine": {"path": "d.safetensors", "models": "small"}}
    assert {arm.layer for arm in planned(SMALL, {"mine": (3,)}, directions=own) if arm.direction == "mine"} == {3}
    assert doses(planned(GEMMA, directions=own), "mine") == []
    with pytest.raises(UserError, match=r"steering.directions.mine.layers: this is required"):
        planned(SMALL, directions=own)


def test_an_edit_stays_put_in_the_last_layer_and_above_the_last_keys():
    assert [stays_put(SMALL, layer) for layer in range(5)] == [False, False, False, False, True]
    sharing = dataclasses.replace(SMALL, last_key_layer=2)
    assert [stays_put(sharing, layer) for layer in range(5)] == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("steering", "message"),
    [
        ({"familiarity": {"layers": 5}}, "small has no layer 5; its last is 4"),
        ({"familiarity": {"layers": 1, "depths": 0.5}}, "not both"),
        ({"familiarity": {"controls": -1}}, r"steering.familiarity.controls\[0\]"),
        ({"familiarity": {"doses": "nan"}}, "finite"),
        ({"positions": "prompt"}, "Did you mean 'prompt_point'"),
        ({"directions": {"random_9": {"path": "d"}}}, "kept for a built-in direction"),
    ],
)
def test_mistakes_are_named(steering, message):
    with pytest.raises(UserError, match=message):
        planned(SMALL, **steering)
