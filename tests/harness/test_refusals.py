import unicodedata

import pytest

from familiar.harness.refusals import DEFAULT_MARKERS, expand_markers, is_refusal, refusals


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Niestety, NIE WIEM.", True),
        ("Nie wiemy, kim jest.", True),
        (unicodedata.normalize("NFD", "Nie mogę znaleźć tej osoby."), True),
        ("I don’t  know\nwho that is.", True),
        ("I **don't** know.", True),
        ("It is a casino information office.", False),
        ("Ekstremalnie znamienity pisarz.", False),
        ("A painter of the unknown.", False),
        ("", False),
    ],
)
def test_markers_match_however_they_are_typeset_but_not_inside_a_word(answer, expected):
    assert is_refusal(answer) is expected


def test_a_study_can_mix_sets_and_phrases_in_any_script():
    markers = expand_markers(["polish_base", "No sé", "不知道", "n/a (?)"])
    answers = ["no sé quién es", "我不知道。", "Nie znam.", "N/A (?)", "Nie kojarzę.", "I don't know."]
    assert refusals(answers, markers).tolist() == [True, True, True, True, False, False]
    assert expand_markers(markers) == markers and len(expand_markers(["polish_base"])) == 6
    assert set(expand_markers(["polish_base"])) < set(DEFAULT_MARKERS)
