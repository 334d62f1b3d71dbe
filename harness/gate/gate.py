"""A gate on a model that the caller has loaded."""

import os
import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from familiar.harness.engine import Engine
from familiar.harness.entities.tables import cell_text
from familiar.harness.errors import UserError
from familiar.harness.gate.binding import require_same_model
from familiar.harness.gate.bundle import Bundle, Calibration, check_guarantee, name_hashes
from familiar.harness.gate.calibration import Platt, log_odds

Domains = str | Iterable[str | None] | None
"""One for all names, or one for each. Needed only where the study's question depends on the domain."""


class Decision(NamedTuple):
    entity: str
    score: float
    """The probe's output, as in the study's tables: how much the name looks fabricated to the model."""
    risk: float
    """The score as a probability of error, calibrated on the rows behind the guarantee."""
    decision: Literal["answer", "abstain"]


class Gate:
    """Decides from a name alone whether the model should answer, or abstain and retrieve.

        gate = Gate.load("gate", model, tokenizer)
        gate.score(["Lisbon", "Varnesk"])

    The model is left as it is, and runs only as far as the probe's layer.
    """

    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        require_same_model(bundle, engine)
        self.bundle = bundle
        self._engine = engine
        self._turn = threading.Lock()  # a server calls from many threads, and an engine runs one pass at a time

    @classmethod
    def load(cls, location: str | os.PathLike[str], model: Any, tokenizer: Any) -> "Gate":
        """Open an exported gate. Raises UserError unless `model` and `tokenizer` are the ones it was made for."""
        bundle = Bundle.load(location)
        return cls(bundle, Engine(model, tokenizer, date=bundle.card.model.date))

    def save(self, location: str | os.PathLike[str]) -> None:
        self.bundle.save(location)

    @property
    def guarantee(self) -> Calibration:
        """The threshold and what it promises. Printed, it is a sentence."""
        return self.bundle.guarantee

    def score(self, entities: str | Iterable[str], domain: Domains = None) -> list[Decision]:
        """One decision for each name, in their order."""
        rule, names = self.guarantee, _names(entities)
        scores = self._scores(names, _domains(domain, len(names)))
        risks = Platt(rule.slope, rule.intercept)(log_odds(scores))
        return [
            Decision(name, score, risk, "answer" if score < rule.answer_below else "abstain")
            for name, score, risk in zip(names, scores.tolist(), risks.tolist(), strict=True)
        ]

    def calibrate(
        self,
        entities: Iterable[str],
        incorrect: Iterable[bool],
        domain: Domains = None,
        *,
        max_error: float,
        confidence: float = 0.95,
        source: str = "your calibration rows",
    ) -> Calibration:
        """Set the risk and the threshold from a random sample of your own names, each with whether the model erred.

        Names that the probe was trained on are left out. If no threshold keeps to `max_error`, UserError says what
        can be guaranteed instead, and the gate stays as it was.
        """
        check_guarantee(max_error, confidence)  # before the names are scored, which may take minutes
        names, errors = _names(entities), np.array(list(incorrect))
        if len(errors) != len(names) or errors.dtype.kind not in "biuf" or not np.isin(errors, (0, 1)).all():
            raise UserError(f"`incorrect` needs True or False for each of the {len(names):,} names.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(f"{repeated[0]!r} occurs twice in {source}. The guarantee needs each name only once.")
        unseen = np.flatnonzero(~np.isin(name_hashes(names), self.bundle.tensors["trained_on"]))
        if not len(unseen):
            raise UserError(f"There is no name in {source} that the probe was not trained on.")
        population = f"names drawn like the {len(unseen):,} in {source}"
        if len(unseen) < len(names):
            population += f", which leaves out {len(names) - len(unseen):,} that the probe was trained on"
        domains = _domains(domain, len(names))
        scores = self._scores([names[row] for row in unseen], [domains[row] for row in unseen])
        errors = errors[unseen].astype(bool)
        self.bundle = self.bundle.calibrated(scores, errors, max_error, confidence, "answered wrongly", population)
        return self.guarantee

    def _scores(self, names: list[str], domains: list[str]) -> np.ndarray:
        card, tensors = self.bundle.card, self.bundle.tensors
        prompts = card.prompts(names, domains)
        with self._turn:
            states = self._engine.residuals(prompts, card.layer, "prompt")
        return np.asarray(expit(states @ tensors["weight"] + tensors["bias"]))


def _names(entities: str | Iterable[str]) -> list[str]:
    """Normalised as the study's table was, since another Unicode form of a name has other tokens."""
    given = [entities] if isinstance(entities, str) else entities
    names = ["" if name is pd.NA else cell_text(name) for name in given]
    if "" in names:
        raise UserError(f"Name number {names.index('') + 1} is empty.")
    return names


def _domains(domain: Domains, count: int) -> list[str]:
    given = [domain] * count if domain is None or isinstance(domain, str) else list(domain)
    if len(given) != count:
        raise UserError(f"There are {count:,} names and {len(given):,} domains. Give one domain, or one for each name.")
    return [cell_text(each) for each in given]
