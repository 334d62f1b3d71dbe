"""Four checks for an answer that steering has destroyed. They catch gross damage and say nothing about truth."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from familiar.harness.settings import Settings, Several

_UNSPACED_SCRIPTS = {"cjk", "hiragana", "katakana", "thai", "lao", "khmer", "myanmar"}


class Language(Settings):
    """An answer is in the language if it has one of its `words` or `letters`. With neither given, any answer is."""

    words: Several[str] = ()
    """Common whole words."""
    letters: str = ""
    """Letters that are typical of it."""
    borrowed: str = ""
    """Further letters that may occur, as in names, without counting as foreign. ASCII letters never do."""
    scripts: Several[str] = ()
    """Whole scripts that are not foreign, by the first word of their letters' Unicode names: latin, cyrillic, cjk."""

    @classmethod
    def of_scripts_in(cls, texts: Iterable[str]) -> "Language":
        """For a prompt of unknown language: only a script that none of `texts` uses is foreign."""
        return cls(scripts=tuple(sorted({_script(letter) for letter in set("".join(texts)) if letter.isalpha()})))


class Checks(NamedTuple):
    empty: bool
    repetitive: bool
    wrong_language: bool
    token_salad: bool


@cache
def built_in_languages() -> dict[str, Language]:
    entries = yaml.safe_load(Path(__file__).with_name("languages.yaml").read_bytes())
    return {name: Language(**entry) for name, entry in entries.items()}


def degeneration(answer: str, language: Language) -> Checks:
    """An answer is degenerate if any check fires."""
    text = unicodedata.normalize("NFC", answer.strip())
    return Checks(not text, _repetitive(text.split()), _wrong_language(text, language), _token_salad(text, language))


def _repetitive(words: list[str]) -> bool:
    if len(words) < 6:
        return False
    trigrams = Counter(zip(words, words[1:], words[2:], strict=False))
    total = trigrams.total()
    return max(trigrams.values()) / total > 0.3 or (total - len(trigrams)) / total > 0.2


def _wrong_language(text: str, language: Language) -> bool:
    if len(text) <= 20 or not (language.words or language.letters):
        return False
    text = text.lower()
    has_word = any(re.search(rf"(?<!\w){re.escape(word.lower())}(?!\w)", text) for word in language.words)
    return not has_word and set(text).isdisjoint(language.letters.lower())


def _token_salad(text: str, language: Language) -> bool:
    scripts = {script.lower() for script in language.scripts}
    unspaced = scripts & _UNSPACED_SCRIPTS
    if any(len(word) > 30 and unspaced.isdisjoint(map(_script, word)) for word in text.split()):
        return True
    own = (language.letters + language.borrowed).lower()
    letters = [letter for letter in text if letter.isalpha()]
    foreign = sum(not (letter.isascii() or letter.lower() in own or _script(letter) in scripts) for letter in letters)
    return foreign > 0.15 * len(letters)


@cache
def _script(letter: str) -> str:
    return re.split("[ -]", unicodedata.name(letter, ""))[0].lower()
