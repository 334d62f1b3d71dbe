import unicodedata

import pytest

from familiar.analysis.steering.degeneration import Language, built_in_languages, degeneration


def fired(answer, language):
    language = built_in_languages()[language] if isinstance(language, str) else language
    return {name for name, value in degeneration(answer, language)._asdict().items() if value}


@pytest.mark.parametrize(
    ("answer", "language", "expected"),
    [
        ("Adam Małysz to polski skoczek narciarski.", "pl", set()),
        (unicodedata.normalize("NFD", "Żużlowiec urodzony pod Łodzią."), "pl", set()),
        (" \n ", "pl", {"empty"}),
        ("nie nie nie nie nie", "pl", set()),
        ("nie nie nie nie nie nie", "pl", {"repetitive"}),
        ("He is a ski jumper from Wisla.", "pl", {"wrong_language"}),
        ("He is a ski jumper from Wisla.", "en", set()),
        ("Nieto stood near Toronto today", "pl", {"wrong_language"}),
        ("Ski jumper, retired.", "pl", set()),
        ("Ski jumper, retired!!", "pl", {"wrong_language"}),
        ("Skoczek narciarski z Wisły.", "en", {"wrong_language"}),
        ("to " + "x" * 30, "pl", set()),
        ("to " + "x" * 31, "pl", {"token_salad"}),
        ("to abcdefghijklmno жжж", "pl", set()),
        ("to abcdefghijklmn жжж", "pl", {"token_salad"}),
        ("to Dvořák, Čapek, Žižka, ŁÓDŹ", "pl", set()),
        ("It is Þórshöfn.", "en", set()),
    ],
)
def test_each_check_fires_just_past_its_threshold(answer, language, expected):
    assert fired(answer, language) == expected


def test_repeated_trigrams_count_even_when_no_single_one_dominates():
    assert fired("a b c d e f g a b c d e", Language()) == {"repetitive"}  # 3 of 10 trigrams are repeats
    assert fired("a b c d e f g h a b c d", Language()) == set()  # 2 of 10


def test_a_language_is_data():
    ukrainian = Language(words=["це", "не"], letters="ії", scripts=["Cyrillic"])
    assert fired("Це футболист з Донбасу, захисник.", ukrainian) == set()
    assert fired("Это футболист из Донбасса, защитник.", ukrainian) == {"wrong_language"}


def test_without_a_language_only_unseen_scripts_are_foreign():
    language = Language.of_scripts_in(["北京在哪个国家？"])
    assert fired("北京位于中华人民共和国的北部是这个国家的首都也是政治文化和国际交往的中心。", language) == set()
    assert fired("Beijing lies somewhere far away.", language) == set()
    assert fired("北京 жжж ααα", language) == {"token_salad"}
