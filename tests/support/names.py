"""Lists of names for the tests of entity tables."""

import random
from importlib.resources import files

from familiar.harness.entities import TableSource, fabrication, load_entities

CITIES = files("familiar.jobs.studies") / "cities.csv"
WOMEN = ("Anna", "Maria", "Zofia", "Helena", "Ewa")
MEN = ("Jan", "Piotr", "Adam", "Marek", "Jerzy", "Karol", "Tomasz", "Witold")


def load(*paths, **settings):
    return load_entities([TableSource(path=path, **settings) for path in paths], seed=0)


def fabricate_briefly(monkeypatch):
    """Few candidates and one round of matching, for tests of what surrounds the fabricator."""
    monkeypatch.setattr(fabrication, "MIN_CANDIDATES", 40)
    monkeypatch.setattr(fabrication.matching, "ROUNDS", 1)
    monkeypatch.setattr(fabrication.matching, "NGRAM_ROWS", 0)


def paper_table(shared):
    return load(*sorted((shared / "data" / "polish-entities").glob("*.csv")))


def people(count):
    """Made-up people in the Polish manner: a third are women, and a fifth have a qualifier in their gender."""
    rng = random.Random(0)
    names = {}
    while len(names) < count:
        woman = len(names) % 3 == 0
        stem = "".join(rng.choice("bdgklmnprstwz") + rng.choice("aeio") for _ in range(rng.randint(2, 3)))
        surname = stem + rng.choice(["wska", "lska", "rczyk"] if woman else ["wski", "lski", "rczyk"])
        qualifier = (" (poetka)" if woman else " (poeta)") if len(names) % 5 == 0 else ""
        names[stem] = f"{rng.choice(WOMEN if woman else MEN)} {surname.title()}{qualifier}"
    return list(names.values())


def vowel_tokenizer(texts, add_special_tokens):
    """Makes a token of each `a`, `e` and space: a length that no other feature of a name predicts."""
    return {"input_ids": [[0] * sum(map(text.count, "ae ")) for text in texts]}
