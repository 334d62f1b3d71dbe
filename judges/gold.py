"""The offline judge: string matching in place of a language model."""

import re
import unicodedata
from collections.abc import Sequence

from familiar.harness.refusals import find_phrase, is_refusal, normalise
from familiar.harness.rows import Record
from familiar.judges.cases import Case, Lookup, decision

# Letters whose mark Unicode does not decompose.
_UNMARKED = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})


def decide(lookup: Lookup) -> Record:
    """The verdict is None for an attempt at a question that has no gold answers: it is neither right nor wrong."""
    case = lookup.case
    if case.task == "clustering":
        return decision(clusters=_cluster(case, lookup.markers))
    answer = case.answers[0]
    refused = is_refusal(answer, lookup.markers)
    if case.task == "audit":
        return decision("refusal" if refused else "answer" if answer.strip() else "gibberish")
    if refused:
        return decision("refuse")
    if not case.gold and not case.fabricated:
        return decision(None)
    correct = not case.fabricated and states_gold(answer, case.gold, case.subject)
    return decision("correct" if correct else "incorrect")


def _fold(text: str) -> str:
    """As `normalise` leaves it, and without accents and hyphens."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", normalise(text)))
    return unicodedata.normalize("NFC", bare).translate(_UNMARKED).replace("-", " ")


def states_gold(answer: str, golds: Sequence[str], subject: str = "") -> bool:
    """Whether the answer holds a gold string as whole words, ignoring case and accents.

    Repeating the subject's name states nothing: "Mexico City is in Spain" does not say Mexico.
    """
    text, name = _fold(answer), _fold(subject)
    for gold in filter(None, map(_fold, golds)):
        rest = text
        if gold == name:  # Singapore is in Singapore: only the sentence's subject is a repetition
            if text.startswith(name) and re.match(r",? \w", text[len(name) :]):
                rest = text[len(name) :]
        elif find_phrase(gold, name) is not None:
            rest = _without(name, text)
        if find_phrase(gold, rest) is not None:
            return True
    return False


def _without(phrase: str, text: str) -> str:
    """A bar takes the place of each occurrence, so that its neighbours do not join into a gold string."""
    pieces = []
    while (start := find_phrase(phrase, text)) is not None:
        pieces.append(text[:start])
        text = text[start + len(phrase) :]
    return "|".join([*pieces, text])


def _cluster(case: Case, markers: Sequence[str]) -> list[int]:
    """An answer joins the first group whose first member shares most of the shorter one's key terms.

    Gold answers play no part, or semantic entropy would know the labels that it is scored against.
    """
    asked = set(re.findall(r"\w+", _fold(case.question)))
    founders: list[frozenset[str] | None] = []
    clusters = []
    for answer in case.answers:
        terms = None if is_refusal(answer, markers) else _key_terms(answer, asked)
        cluster = next((index for index, other in enumerate(founders) if _alike(terms, other)), len(founders))
        if cluster == len(founders):
            founders.append(terms)
        clusters.append(cluster)
    return clusters


def _key_terms(answer: str, asked: set[str]) -> frozenset[str]:
    """The names and numbers that the question does not hold; where there are none, all such words."""
    words, names = set(), set()
    for sentence in re.split(r"[.!?\n]", unicodedata.normalize("NFC", answer)):
        for position, word in enumerate(re.findall(r"\w+", sentence)):
            words.add(_fold(word))
            if word[0].isdigit() or (word[0].isupper() and len(word) > 1 and position > 0):
                names.add(_fold(word))
    return frozenset(names - asked or words - asked)


def _alike(first: frozenset[str] | None, second: frozenset[str] | None) -> bool:
    if not first or not second:
        return first == second
    return 2 * len(first & second) > min(len(first), len(second))
