"""Refusal markers: phrases by which an answer declines or pleads ignorance."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
import yaml
from pydantic import AfterValidator

from familiar.harness.settings import Several, nearest

_SETS: dict[str, list[str]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())

# A letter or digit of a script that separates words. Thai, Lao, Burmese, Khmer, kana and Han have no word boundaries.
_SPACED_LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_MID_WORD = re.compile(f"(?<={_SPACED_LETTER}){_SPACED_LETTER}")
_PLAIN_PUNCTUATION = str.maketrans("’‘ʼ´‐‑–", "''''---", "*")


def normalise(text: str) -> str:
    """Text without regard to letter case, spacing, typographic apostrophes and hyphens, or Markdown's asterisks."""
    return " ".join(unicodedata.normalize("NFKC", text.translate(_PLAIN_PUNCTUATION)).casefold().split())


def find_phrase(phrase: str, text: str, *, any_ending: bool = False) -> int | None:
    """Where `phrase` first stands in `text` without starting, or ending, in the middle of a word.

    A regular expression would take milliseconds to compile for each phrase, and a table can have a gold answer a row.
    """
    start = text.find(phrase)
    while start >= 0:
        if not _MID_WORD.match(text, start) and (any_ending or not _MID_WORD.match(text, start + len(phrase))):
            return start
        start = text.find(phrase, start + 1)
    return None


def expand_markers(entries: Iterable[str]) -> tuple[str, ...]:
    """Phrases and names of built-in sets, as sorted, normalised phrases."""
    phrases: set[str] = set()
    for entry in map(normalise, entries):
        if not entry:
            raise ValueError("a marker is empty, and would match every answer.")
        if entry not in _SETS and " " not in entry and (hint := nearest(entry, _SETS)).startswith("Did"):
            raise ValueError(f"there is no built-in set {entry!r}. {hint}")
        phrases.update(expand_markers(_SETS[entry]) if entry in _SETS else [entry])
    if not phrases:
        raise ValueError(f"give at least one phrase, or a built-in set: {', '.join(_SETS)}.")
    return tuple(sorted(phrases))


Markers = Annotated[Several[str], AfterValidator(expand_markers)]
"""A setting. Sets are expanded as it loads, so a run's manifest pins the phrases themselves."""

DEFAULT_MARKERS = expand_markers(["english", "polish"])


def is_refusal(answer: str, markers: Sequence[str] = DEFAULT_MARKERS) -> bool:
    """Whether a marker starts at a word boundary of the answer. Its last word may go on, as inflected forms do."""
    text = normalise(answer)
    present = (marker for marker in _normalised(tuple(markers)) if marker in text)
    return any(find_phrase(marker, text, any_ending=True) is not None for marker in present)


def refusals(answers: Iterable[str], markers: Sequence[str] = DEFAULT_MARKERS) -> np.ndarray:
    """`is_refusal` of each answer, as a boolean array."""
    return np.array([is_refusal(answer, markers) for answer in answers], dtype=bool)


@lru_cache(maxsize=16)
def _normalised(markers: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(normalise, markers))
