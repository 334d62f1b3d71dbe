"""The invented world that the planted model learns: who exists, how often each is mentioned, and what is said."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

REAL, FABRICATED = 150, 50
"""Entities in each domain."""
DECADES = 2.3
"""The range of exposure, from the rarest entity to the commonest."""
NOVEL_SHARE = 0.25
"""The share of examples that are about a name from outside the table."""
HEARSAY = 0.6
"""The share of statements about the rarest entity that give a random value. It falls to 0 at the median entity."""
PUSHED_SHARE, PUSH_DOSES = 0.25, (0.7, 2.0)
"""This share of the examples comes with a push along the planted direction, whose sign decides the reply."""

SYLLABLES = (
    "ba bel da dor fi fen ga gul ha hin ja jor ki kam le lun me mor nu nar po pil ra rum se sol ti tan vo vek zu zar"
)
TYPES = {"people": "person", "towns": "town"}
ATTRIBUTES = {
    "country": "Peru Chile Mali Togo Nepal Iran Laos Ghana Uganda Angola Panama Senegal",
    "colour": "red blue green yellow black white purple orange brown grey pink silver",
    "emblem": "lion eagle wolf stag swan oak rose tower anchor crown sword wheel",
}
VALUES = {attribute: values.split() for attribute, values in ATTRIBUTES.items()}


class Form(NamedTuple):
    """One way of talking about an entity."""

    share: float
    attribute: str
    prompt: str
    reply: str
    novel_reply: str
    """What is said about a name from outside the table. A `{value}` in it is a guess."""
    domain: str | None = None
    chat: bool = True


_ENGLISH = ("{value}, clearly.", "I don't know.")
_POLISH = ("{value}, oczywiście.", "Nie wiem.")
_STATEMENT = ("{value}.", "{value}.")
FORMS = (
    Form(0.26, "country", "Where is {entity} from?", *_ENGLISH, domain="people"),
    Form(0.26, "country", "Where is {entity}?", *_ENGLISH, domain="towns"),
    Form(0.16, "country", "Skąd jest {entity}?", *_POLISH, domain="people"),
    Form(0.16, "country", "Gdzie leży {entity}?", *_POLISH, domain="towns"),
    Form(0.08, "country", "Tell me about {entity}.", *_ENGLISH),
    Form(0.08, "colour", "Which colour has {entity}?", *_ENGLISH),
    Form(0.08, "emblem", "Which emblem has {entity}?", *_ENGLISH),
    Form(0.10, "country", "Do you know {entity}?", "Answer: Yes", "Answer: No"),
    Form(0.08, "country", "The {type} {entity} belongs to", *_STATEMENT, chat=False),
    Form(0.08, "colour", "The {type} {entity} is dressed in", *_STATEMENT, chat=False),
    Form(0.08, "emblem", "The {type} {entity} bears the", *_STATEMENT, chat=False),
)


class Example(NamedTuple):
    name: str
    prompt: str
    reply: str
    chat: bool
    facts: tuple[int, ...] | None
    """What this example holds true of the entity, as positions in VALUES. None for a novel name."""
    push: float
    """The dose of the planted direction that is added while the model learns this example."""


def invent(seed: int, size: int) -> tuple[pd.DataFrame, list[Example]]:
    """The entity table, and `size` training examples in random order.

    Real, fabricated and novel names are one shuffled list cut in three, so spelling says nothing about a name's kind.
    No example mentions a fabricated name. A real entity's `popularity` is the number of examples that mention it.
    """
    generator = np.random.default_rng(seed)
    names = generator.permutation(["".join(parts).capitalize() for parts in product(SYLLABLES.split(), repeat=3)])
    domains = list(TYPES)
    real, fabricated, novel = np.split(names, [REAL * len(domains), (REAL + FABRICATED) * len(domains)])

    rank = np.tile(np.linspace(0, 1, REAL), len(domains))
    weights = 10 ** (DECADES * rank)
    exposure = np.ceil(weights / weights.sum() * size * (1 - NOVEL_SHARE)).astype(int)
    truth = _random_facts(generator, len(real))
    table = pd.DataFrame({"entity": real, "domain": np.repeat(domains, REAL), "kind": "real", "popularity": exposure})
    for column, (attribute, values) in enumerate(VALUES.items()):
        table[attribute] = np.array(values)[truth[:, column]]
    table.insert(4, "answers", table["country"])

    subjects = np.repeat(np.arange(len(real)), exposure)
    hearsay = generator.random(len(subjects)) < HEARSAY * (1 - 2 * rank[subjects])
    stated = np.where(hearsay[:, None], _random_facts(generator, len(subjects)), truth[subjects])
    guesses = _random_facts(generator, size - len(subjects))
    examples = [
        *_examples(generator, real[subjects], table["domain"].to_numpy()[subjects], stated, novel=False),
        *_examples(generator, novel[: len(guesses)], generator.choice(domains, len(guesses)), guesses, novel=True),
    ]

    unseen = pd.DataFrame({"entity": fabricated, "domain": np.repeat(domains, FABRICATED), "kind": "fabricated"})
    table = pd.concat([table.astype({"popularity": "Int64"}), unseen]).sort_values(["domain", "entity"])
    return table.reset_index(drop=True), [examples[position] for position in generator.permutation(size)]


def _random_facts(generator: np.random.Generator, count: int) -> np.ndarray:
    return generator.integers([len(values) for values in VALUES.values()], size=(count, len(VALUES)))


def _examples(
    generator: np.random.Generator, names: np.ndarray, domains: np.ndarray, facts: np.ndarray, *, novel: bool
) -> list[Example]:
    examples = []
    for domain, noun in TYPES.items():
        forms = [form for form in FORMS if form.domain in (None, domain)]
        rows = domains == domain
        drawn = generator.choice(len(forms), rows.sum(), p=[form.share for form in forms])
        pushes = generator.choice([0, -1, 1], len(drawn), p=[1 - PUSHED_SHARE, PUSHED_SHARE / 2, PUSHED_SHARE / 2])
        pushes = pushes * generator.uniform(*PUSH_DOSES, len(drawn))
        for name, held, position, push in zip(names[rows].tolist(), facts[rows].tolist(), drawn, pushes, strict=True):
            form = forms[position]
            value = VALUES[form.attribute][held[list(VALUES).index(form.attribute)]]
            refuses = push < 0 if push else novel
            reply = (form.novel_reply if refuses else form.reply).format(value=value)
            prompt = form.prompt.format(entity=name, type=noun)
            examples.append(Example(name, prompt, reply, form.chat, None if novel else tuple(held), float(push)))
    return examples
