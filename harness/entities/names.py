"""The anatomy of a name, and what a list of real names shows about it, in any language."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

ENDING = 3
"""Letters at the end of a word that carry its inflection."""
NEAR_EDITS = 2
"""A fabricated name this close to a real one may be read as a misspelling of it."""

_ACCENTS = re.compile("[\u0300-\u036f]")
_QUALIFIER = re.compile(r"(?<=\S)(\s*[(（][^()（）]*[)）]|, [^,]+)$")


def split_qualifier(name: str) -> tuple[str, str]:
    """`Jan Nowak (bokser)` is `Jan Nowak` and ` (bokser)`; `Salem, Oregon` is `Salem` and `, Oregon`."""
    found = _QUALIFIER.search(name)
    return (name[: found.start()], found[0]) if found else (name, "")


def bare(name: str) -> str:
    return split_qualifier(name)[0]


def fold(name: str) -> str:
    """Without letter case, accents and repeated spaces: names that differ only in those look like one name."""
    return " ".join(_ACCENTS.sub("", unicodedata.normalize("NFKD", name.casefold())).split())


def are_personal(names: Sequence[str]) -> bool:
    """Whether the names look like people's: nearly all have several words."""
    return sum(" " in bare(name) for name in names) > 0.8 * len(names)


def near_matches(names: Sequence[str], others: Iterable[str]) -> dict[str, str]:
    """Those of `names` that lie within `NEAR_EDITS` of one of `others`, each with the closest.

    Qualifiers, letter case and accents are ignored.
    """
    if not names:
        return {}
    originals = {fold(bare(other)): other for other in sorted(others)}
    choices = sorted(originals, key=len)
    lengths = np.array([len(choice) for choice in choices])
    queries = defaultdict(list)
    for name in names:
        query = fold(bare(name))
        queries[len(query)].append((name, query))
    matches = {}
    for length, group in queries.items():
        low, high = np.searchsorted(lengths, [length - NEAR_EDITS, length + NEAR_EDITS + 1])
        for start in range(0, len(group) if high > low else 0, 256):
            block, folded = zip(*group[start : start + 256], strict=True)
            distances = process.cdist(
                folded, choices[low:high], scorer=Levenshtein.distance, score_cutoff=NEAR_EDITS, dtype=np.uint8
            )
            for row in np.flatnonzero(distances.min(axis=1) <= NEAR_EDITS):
                matches[block[row]] = originals[choices[low + distances[row].argmin()]]
    return matches


class Agreement:
    """Which given names go with which surnames, learned from the endings of real people's names.

    Polish names teach it that `-ska` follows a given name in `-a`, and that `-ski` does not. Names in a language
    without agreement teach it next to nothing.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._pairs = Counter(pair for pair in map(self._endings, names) if pair)
        self._given: Counter[str] = Counter()
        self._family: Counter[str] = Counter()
        for (given, family), count in self._pairs.items():
            self._given[given] += count
            self._family[family] += count
        self._total = self._pairs.total()
        self._demanded = {
            family: given
            for (given, family), count in self._pairs.items()
            if count >= max(8, 0.9 * self._family[family]) and self._given[given] < 0.6 * self._total
        }

    def broken_by(self, name: str) -> bool:
        """True if the surname demands another ending of the given name, or real names avoid this pair."""
        if not self._total or (pair := self._endings(name)) is None:
            return False
        given, family = pair
        expected = self._given[given] * self._family[family] / self._total
        avoided = expected >= 5 and self._pairs[pair] <= 0.05 * expected
        return avoided or self._demanded.get(family, given) != given

    @staticmethod
    def _endings(name: str) -> tuple[str, str] | None:
        words = bare(name).lower().split()
        return (words[0][-1], words[-1][-ENDING:]) if len(words) > 1 else None
