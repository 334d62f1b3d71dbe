from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers

from familiar import jobs
from familiar.harness.errors import UserError
from familiar.jobs.experiments import NAMES
from familiar.jobs.studies.planted import prepare, training
from familiar.jobs.studies.planted.world import invent


def assert_the_planted_truth_is_recovered(tables):
    probes = tables["gradation"].query("readout == 'probe'")
    assert len(probes) == 2 and (probes["rho"] >= 0.5).all()

    steering = tables["steering"].query("positions == 'all' and decoding == 'greedy'")
    rates = steering.query("direction == 'familiarity'").pivot(index="dose", columns="condition", values="refusal_rate")
    assert rates.loc[0, "known"] <= 0.1 and rates["known"].iloc[0] >= 0.8
    assert rates.loc[0, "fabricated"] >= 0.8 and rates["fabricated"].iloc[-1] <= 0.1
    assert rates["known"].is_monotonic_decreasing and rates["fabricated"].is_monotonic_decreasing
    ends = steering.query("direction == 'familiarity' and abs(dose) == 1.5").set_index(["condition", "dose"])
    assert ends.loc[("known", -1.5), "excess_low"] > 0 > ends.loc[("fabricated", 1.5), "excess_high"]
    assert ends["degenerate_rate"].max() <= 0.1

    disjoint = tables["transfer"].query("design == 'disjoint'")
    assert len(disjoint) >= 2 and (disjoint["retention"] >= 0.9).all()


def test_the_study_runs_every_experiment_and_recovers_the_truth(planted, planted_run):
    assert set(jobs.load_study(planted).experiments) == set(NAMES)
    assert not planted_run.problems
    assert_the_planted_truth_is_recovered(planted_run.tables)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_other_seeds_recover_it_too(seed, cluster, tmp_path):
    study = jobs.load_study(prepare(seed)).model_copy(update={"experiments": ("gradation", "transfer", "steering")})
    assert_the_planted_truth_is_recovered(jobs.run(study, tmp_path).tables)


def test_popularity_is_exposure_and_fabricated_names_are_never_seen():
    table, examples = invent(seed=3, size=8000)
    mentions = table["entity"].map(Counter(example.name for example in examples))
    assert mentions.tolist() == table["popularity"].fillna(0).tolist()
    assert (mentions > 0).tolist() == (table["kind"] == "real").tolist()
    assert table["entity"].is_unique and len(examples) == 8000


def test_the_tokenizer_takes_any_text(planted):
    tokenizer = transformers.AutoTokenizer.from_pretrained(planted.with_name("planted"))
    text = "Gdzie leży Łódź? 北京, 3 × 4."
    assert tokenizer.decode(tokenizer(text)["input_ids"], skip_special_tokens=True) == text


@pytest.fixture
def short_training(monkeypatch, tmp_path):
    """A cache of its own and a few steps. Gives the seeds that were trained."""
    seeds, build = [], training.build
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(training, "STEPS", 20)
    monkeypatch.setattr(training, "build", lambda folder, seed: (seeds.append(seed), build(folder, seed)))
    return seeds


def test_simultaneous_first_uses_train_once(short_training):
    with ThreadPoolExecutor() as pool:
        (path,) = set(pool.map(prepare, [5, 5, 5]))
    assert short_training == [5]
    assert jobs.load_study(path).seed == 5


def test_an_interrupted_training_leaves_nothing_that_counts(short_training, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "save_file", interrupt)
        prepare()
    assert prepare().with_name("direction.safetensors").exists()
    assert short_training == [0, 0]


def test_a_cache_that_cannot_be_written_is_named(short_training, tmp_path):
    (tmp_path / "familiar").write_text("a file")
    with pytest.raises(UserError, match="Cannot keep the planted model in"):
        prepare()
