"""New names in the style of real ones."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from familiar.harness.entities.names import ENDING, Agreement, are_personal, fold, split_qualifier

_SEPARATOR = re.compile(r"([\s\-–/.,:!?\d]+)")
OVERLAPS = (3, 2, 1)
"""Letters that two words must share where they are joined. Longer joints read better, and are used first."""
NOVELTY = 0.35
"""The share of its letters in which a new word differs from both its sources, so that it recalls neither."""
PATIENCE = 2_000
"""Attempts in a row that bring no new name before a kind of joint counts as exhausted."""


class Coiner:
    """Takes a real name as the frame, and replaces the words that identify it.

    Given names, generic words (`Nowa`, `San`) and the qualifier stay. A new word is the start of one real word
    joined to the end of another where they share letters, as in Kowal·cz·yk + Jan·cz·ak. It ends as the word it
    replaces did, so the words that stay still agree with it.
    """

    def __init__(self, names: Sequence[str]) -> None:
        names = sorted(set(names))
        self._personal = are_personal(names)
        self._agreement = Agreement(names if self._personal else ())
        parsed = [(_SEPARATOR.split(core), qualifier) for core, qualifier in map(split_qualifier, names)]
        self._counts = Counter(word for parts, _ in parsed for word in parts[::2])
        self._known = {fold(word) for word in self._counts}
        self._generic = max(2, len(names) // 500)
        # In Hungarian or Chinese the family name comes first: it is the end at which names vary more.
        firsts, lasts = ({parts[end] for parts, _ in parsed} for end in (0, -1))
        self._family_first = len(firsts) > 1.5 * len(lasts)
        self._frames = [(parts, slots, qualifier) for parts, qualifier in parsed if (slots := self._slots(parts))]

        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._starts: dict[tuple[str, int], list[tuple[str, int]]] = defaultdict(list)
        """By the joint's letters and its distance from the end: the words that have it there, and where."""
        for word in sorted({parts[slot] for parts, slots, _ in self._frames for slot in slots}):
            self._by_ending[word[-ENDING:]].append(word)
            for overlap in OVERLAPS:
                for cut in range(2, len(word) - overlap + 1):
                    self._starts[word[cut : cut + overlap], len(word) - cut].append((word, cut))

    def names(self, rng: random.Random) -> Iterator[str]:
        """Distinct names, none sharing a new word with another, until no more can be found."""
        used = set(self._known)
        for overlaps in (OVERLAPS[:2], OVERLAPS) if self._frames else ():
            failures = 0
            while failures < PATIENCE:
                failures += 1
                parts, slots, qualifier = rng.choice(self._frames)
                words = {slot: self._word_like(parts[slot], overlaps, used, rng) for slot in slots}
                name = "".join(words.get(index, part) for index, part in enumerate(parts)) + qualifier
                if all(words.values()) and not self._agreement.broken_by(name):
                    used.update(map(fold, words.values()))
                    failures = 0
                    yield name

    def _slots(self, parts: list[str]) -> list[int]:
        """Where the words stand that identify the name."""
        words = [index for index in range(0, len(parts), 2) if len(parts[index]) > ENDING]
        spaces = [index for index in range(1, len(parts), 2) if " " in parts[index]]
        if self._personal and 1 <= len(spaces) <= 2:  # the family name, with all its hyphenated parts
            return [index for index in words if (index < spaces[0] if self._family_first else index > spaces[-1])]
        head = min(words, key=lambda index: (self._counts[parts[index]], -len(parts[index])), default=None)
        return [index for index in words if index == head or self._counts[parts[index]] < self._generic]

    def _word_like(self, model: str, overlaps: Sequence[int], used: set[str], rng: random.Random) -> str:
        """A new word with the ending of `model`, or nothing."""
        for overlap in overlaps:
            for _ in range(12):
                tail = rng.choice(self._by_ending[model[-ENDING:]])
                kept = rng.randint(ENDING, len(tail) - 1)
                joint = tail[-kept:][:overlap]
                if not (starts := self._starts.get((joint, kept + rng.randint(-2, 2)))):
                    continue
                start, cut = rng.choice(starts)
                word = start[:cut] + tail[-kept:]
                novelty = min(Levenshtein.normalized_distance(word, source) for source in (start, tail))
                if start != model and novelty >= NOVELTY and fold(word) not in used:
                    return word
        return ""
