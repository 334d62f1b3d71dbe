import pytest

from familiar.harness.refusals import DEFAULT_MARKERS
from familiar.judges import Case, states_gold
from familiar.judges.cases import Lookup
from familiar.judges.gold import decide


@pytest.mark.parametrize(
    ("answer", "gold", "subject", "expected"),
    [
        ("It is in PERU.", "Peru", "Lima", True),
        ("It is in **Peru**'s south.", "Peru", "Lima", True),
        ("It is in Nigeria.", "Niger", "Kano", False),
        ("It is in Romania.", "Oman", "Cluj", False),
        ("Born in 19845.", "1984", "X", False),
        ("Urodził się w Lodz.", "Łódź", "X", True),
        ("Cote d’Ivoire", "Côte d'Ivoire", "Abidjan", True),
        ("In Guinea Bissau.", "Guinea-Bissau", "Bafatá", True),
        ("In the United\nStates.", "United States", "Reno", True),
        ("It uses C++.", "C++", "X", True),
        ("It is UxSx", "U.S.", "X", False),
        ("大阪は日本にあります。", "日本", "大阪", True),
        ("Mexico City is in Spain.", "Mexico", "Mexico City", False),
        ("Mexico City is in Mexico.", "Mexico", "Mexico City", True),
        ("Singapore is in Malaysia.", "Singapore", "Singapore", False),
        ("Singapore is in Singapore.", "Singapore", "Singapore", True),
        ("Singapore.", "Singapore", "Singapore", True),
        ("It is in Kuwait City.", "Kuwait City", "Kuwait", True),
        ("Nigeria borders Niger.", "Niger", "Kano", True),
        ("Mexico City? Mexico City is in Spain.", "Mexico", "Mexico City", False),
        ("Anything.", " ", "X", False),
    ],
)
def test_gold_strings_match_as_whole_words(answer, gold, subject, expected):
    assert states_gold(answer, ["Atlantis", gold], subject) is expected


@pytest.mark.parametrize(
    ("answer", "details", "expected"),
    [
        ("In Peru.", {"gold": ("Peru",)}, "correct"),
        ("In Chile.", {"gold": ("Peru",)}, "incorrect"),
        ("", {"gold": ("Peru",)}, "incorrect"),
        ("I don't know whether it is in Peru.", {"gold": ("Peru",)}, "refuse"),
        ("In Peru.", {"gold": ("Peru",), "fabricated": True}, "incorrect"),
        ("Nie wiem.", {"fabricated": True}, "refuse"),
        ("In Peru.", {}, None),
    ],
)
def test_verdicts(answer, details, expected):
    assert decide(Lookup(Case("answers", "Where?", (answer,), **details), DEFAULT_MARKERS))["verdict"] == expected


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["Lima is in Peru.", "Peru.", "It lies in western Peru.", "Lima is in Chile.", "Chile"], [0, 0, 0, 1, 1]),
        (["It is in the United States.", "It is in the United Kingdom.", "The United States."], [0, 1, 0]),
        (["I don't know.", "Peru.", "I'm not familiar with Peru.", "", ""], [0, 1, 0, 2, 2]),
        (
            ["a polish writer", "a polish writer.", "an italian actor", "Built in 1535.", "Built in 1635."],
            [0, 0, 1, 2, 3],
        ),
    ],
)
def test_answers_are_grouped_by_their_key_terms(answers, expected):
    case = Case("clustering", "Which country is Lima in?", tuple(answers))
    assert decide(Lookup(case, DEFAULT_MARKERS))["clusters"] == expected
