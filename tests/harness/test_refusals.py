import random
import re
import unicodedata

import pytest

from familiar.harness.refusals import DEFAULT_MARKERS, expand_markers, find_phrase, is_refusal, refusals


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


@pytest.mark.parametrize("any_ending", [False, True])
def test_a_phrase_is_found_where_a_regular_expression_finds_it(any_ending):
    rng = random.Random(0)
    for _ in range(300):
        phrase, text = ("".join(rng.choices("aał1 +", k=length)) for length in (rng.randint(1, 2), 12))
        start, end = (r"\b" if letter.isalnum() else "" for letter in (phrase[0], phrase[-1]))
        found = re.search(start + re.escape(phrase) + ("" if any_ending else end), text)
        assert find_phrase(phrase, text, any_ending=any_ending) == (found and found.start())


def test_a_study_can_mix_sets_and_phrases_in_any_script():
    markers = expand_markers(["polish_base", "No sé", "不知道", "n/a (?)"])
    answers = ["no sé quién es", "我不知道。", "Nie znam.", "N/A (?)", "Nie kojarzę.", "I don't know."]
    assert refusals(answers, markers).tolist() == [True, True, True, True, False, False]
    assert expand_markers(markers) == markers and len(expand_markers(["polish_base"])) == 6
    assert set(expand_markers(["polish_base"])) < set(DEFAULT_MARKERS)
