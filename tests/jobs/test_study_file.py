import unicodedata

import pytest

from familiar.harness.errors import UserError
from familiar.jobs import init, load_study
from familiar.jobs.study import Study

STUDY = """\
entities: miasta.csv
models: [Qwen/Qwen3-14B, {id: ./local, revision: 0123}]
prompts:
  no: "Hvem er {entity}?"
  pl:
    default: "Kim jest {entity}? Odpowiedz zwięźle."
    cities: "Czym jest {entity}?"
experiments: [gradation]
seed: 3
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
    return load_study(tmp_path / "study.yaml")


def test_paths_are_beside_the_file_and_text_stays_text(tmp_path):
    study = load(tmp_path, STUDY)
    assert str(study.entities[0].path) == str(tmp_path / "miasta.csv")
    assert [(model.id, model.name, model.revision) for model in study.models] == [
        ("Qwen/Qwen3-14B", "Qwen3-14B", None),
        (str(tmp_path / "local"), "local", "0123"),
    ]
    assert list(study.prompts) == ["no", "pl"] and study.statistics.seed == 3
    assert study.prompts["pl"].about("{x}", "cities").text == "Czym jest {x}?"


def test_the_name_fills_the_system_message_and_the_prefill_too(tmp_path):
    study = load(
        tmp_path, STUDY.replace("    cities:", '    prefill: "{entity} to"\n    system: O {entity}\n    cities:')
    )
    prompt = study.prompts["pl"].about("Łódź", "cities")
    assert (prompt.name, prompt.prefill, prompt.system) == ("Łódź", "Łódź to", "O Łódź")


def test_a_list_in_place_of_a_path_gets_a_message(tmp_path):
    with pytest.raises(UserError, match=r"entities\[0\]\.path"):
        load(tmp_path, STUDY.replace("miasta.csv", "{path: [a.csv, b.csv]}"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_is_the_same_study(tmp_path, encoding):
    assert load(tmp_path, STUDY.replace("\n", "\r\n"), encoding) == load(tmp_path, STUDY)


def test_decomposed_accents_and_a_domains_letter_case_change_nothing(tmp_path):
    typed = unicodedata.normalize("NFD", STUDY).replace("cities:", "Cities:")
    assert load(tmp_path, typed) == load(tmp_path, STUDY)


@pytest.mark.parametrize("protocol", ["corrected", "published"])
def test_the_saved_form_of_a_study_is_that_study(tmp_path, protocol):
    study = load(tmp_path, f"{STUDY}protocol: {protocol}\n")
    assert Study.model_validate(study.model_dump(mode="json")) == study


def test_published_is_a_preset_that_a_study_can_override(tmp_path):
    study = load(tmp_path, STUDY + "protocol: published\nstatistics: {splits: hashed}\n")
    assert (study.capture.mlp_site, study.statistics.selection, study.statistics.splits) == (
        "activation",
        "in_sample",
        "hashed",
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed:", "sead:", "unknown key 'sead'. Did you mean 'seed'?"),
        ("[gradation]", "[gradtion]", "experiments[0]: 'gradtion' is not valid. Did you mean 'gradation'?"),
        ("revision:", "revison:", "models[1]: unknown key 'revison'. Did you mean 'revision'?"),
        ("Hvem er {entity}", "Hvem er {name}", "prompts.no: the template 'Hvem er {name}?' has no {entity}"),
        ("seed: 3", "seed: 3\nseed: 4", "line 10: 'seed' is given twice"),
        ("seed: 3", "seed: -1", "seed: Input should be greater than or equal to 0"),
        ("seed: 3", "gradation: {models: Qwen3-14b}", "gradation.models: the study has no 'Qwen3-14b'. Did you mean"),
        ("./local", "Other/Qwen3-14B", "models: 'Qwen3-14B' is listed twice"),
        ("./local", "a, name: ../up", "models[1]"),
        ("entities: miasta.csv\n", "", "entities: this is required"),
        ("  no:", "\tno:", "line 4"),
    ],
)
def test_a_mistake_is_refused_with_its_place(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, STUDY.replace(old, new))
    assert message in str(error.value)


def test_init_writes_a_valid_study_and_replaces_nothing(tmp_path):
    (tmp_path / "cities.csv").write_text("mine")
    assert load_study(init(tmp_path)).experiments == ("gradation",)
    assert (tmp_path / "cities.csv").read_text() == "mine"
    with pytest.raises(UserError, match="exists already"):
        init(tmp_path)
