"""A gate on disk: `gate.json` says what it is, and `gate.safetensors` holds its numbers."""

import dataclasses
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import Field

from familiar.harness.entities import normalise_label
from familiar.harness.errors import UserError
from familiar.harness.gate.calibration import Platt, log_odds, rounded_up, strongest, thresholds, widest_within
from familiar.harness.keys import digest, seed_from
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Prompt
from familiar.harness.settings import Settings, nearest, validate
from familiar.harness.store import Folder

FORMAT = 2
"""Format 1 holds the same, but a model with an adapter need not match its checksum."""
CARD, TENSORS = "gate.json", "gate.safetensors"


class Calibration(Settings):
    """What a score means, and the threshold's guarantee."""

    slope: float
    intercept: float
    """The risk is the logistic function of slope × the score's log odds + intercept."""
    answer_below: float
    """A score. Above 1, every name is answered."""
    outcome: str
    """What counts as an error, in words."""
    population: str
    confidence: float
    guaranteed_error: float
    rows: int
    answered: int
    errors: int
    """Among the calibration rows that are answered."""

    def __str__(self) -> str:
        return (
            f"With {100 * self.confidence:g}% confidence, at most {rounded_up(self.guaranteed_error):.1%} of the names "
            f"that the gate lets through are {self.outcome}. This holds for {self.population}. The gate lets through "
            f"{self.answered:,} of those {self.rows:,}, with {self.errors:,} errors."
        )


class Card(Settings):
    model: ModelPin
    checksum: str
    """Of the weights as loaded."""
    layer: int = Field(ge=0)
    templates: dict[str, str]
    """By domain."""
    prompt_options: dict[str, Any]
    """The system message and the other fields of `Prompt`."""
    witness_ids: tuple[tuple[int, ...], ...]
    """The tokens of the prompts by which a loaded model and tokenizer are recognised."""
    populations: dict[str, str]
    """By target: the study's held-out rows, in words."""
    judge: str
    calibration: Calibration | None = None

    def prompts(self, entities: Iterable[str], domains: Iterable[str]) -> list[Prompt]:
        """A domain may be empty if all of the study's domains share one template."""
        pairs = zip(entities, domains, strict=True)
        return [Prompt.about(entity, self._template(domain), **self.prompt_options) for entity, domain in pairs]

    def _template(self, domain: str) -> str:
        if template := self.templates.get(normalise_label(domain)):
            return template
        if domain:
            raise UserError(f"This gate was not trained on the domain {domain!r}. {nearest(domain, self.templates)}")
        if len(distinct := set(self.templates.values())) > 1:
            raise UserError(f"This gate's question depends on the domain. Give one of: {', '.join(self.templates)}.")
        return distinct.pop()


@dataclass(frozen=True)
class Bundle:
    card: Card
    tensors: dict[str, np.ndarray]
    """`weight` [width] and `bias` [1]; `witness_states` [witnesses, width] at the last layer; `trained_on`, the
    `name_hashes` of the training rows; and for each target the study's held-out `scores.{target}` and
    `errors.{target}`."""
    format: int = FORMAT

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> "Bundle":
        return cls.read(Folder(location))

    @classmethod
    def read(cls, folder: Folder, prefix: str = "") -> "Bundle":
        if not (folder.exists(prefix + CARD) and folder.exists(prefix + TENSORS)):
            raise UserError(f"{folder} is not a gate: it needs {CARD} and {TENSORS}. `familiar gate export` makes one.")
        stored, data = folder.read_json(prefix + CARD), folder.read(prefix + TENSORS)
        version = stored.pop("format", None) if isinstance(stored, dict) else None
        if version not in (1, FORMAT):
            raise UserError(
                f"The gate in {folder} has format {version!r}, and this version reads 1 and {FORMAT}. Upgrade "
                "familiar, or export the gate again."
            )
        if stored.pop("seal", None) != digest(stored, data):
            raise UserError(f"The gate in {folder} is damaged or edited, which voids its guarantee. Export it again.")
        return cls(validate(stored, Card, origin=f"{folder}/{prefix}{CARD}"), safetensors.numpy.load(data), version)

    @property
    def guarantee(self) -> Calibration:
        if self.card.calibration is None:
            raise UserError("This gate has no threshold yet. `familiar gate export` or `Gate.calibrate` sets one.")
        return self.card.calibration

    def files(self) -> dict[str, bytes]:
        card, data = self.card.model_dump(mode="json"), safetensors.numpy.save(self.tensors)
        stored = {"format": self.format, **card, "seal": digest(card, data)}
        return {TENSORS: data, CARD: json.dumps(stored, indent=2, ensure_ascii=False).encode() + b"\n"}

    def save(self, location: str | os.PathLike[str]) -> None:
        folder = Folder(location)
        try:
            for name, data in self.files().items():
                folder.write(name, data)
        except OSError as error:
            raise UserError(f"Cannot write the gate to {folder}: {error.strerror or error}.") from error

    def calibrated(
        self, scores: np.ndarray, errors: np.ndarray, max_error: float, confidence: float, outcome: str, population: str
    ) -> "Bundle":
        """This bundle with the widest threshold that keeps to `max_error` on independent, held-out rows."""
        check_guarantee(max_error, confidence)
        candidates = thresholds(scores, errors, confidence)
        if (chosen := widest_within(candidates, max_error)) is None:
            best = strongest(candidates)
            raise UserError(
                f"No threshold keeps the share of names that are {outcome} within {100 * max_error:g}% with "
                f"{100 * confidence:g}% confidence. The lowest error that these {len(scores):,} rows can guarantee is "
                f"{rounded_up(best.guaranteed_error)}, letting through {best.answered:,} of them with {best.errors:,} "
                "errors. Accept that, or calibrate on more rows."
            )
        platt = Platt.fit(log_odds(scores), errors)
        if platt.slope < 0:  # the risk must not fall as the score nears the threshold
            platt = Platt.flat(errors)
        calibration = Calibration(
            **dataclasses.asdict(platt),
            answer_below=min(chosen.below, 2.0),  # JSON has no infinity
            outcome=outcome,
            population=population,
            confidence=confidence,
            guaranteed_error=chosen.guaranteed_error,
            rows=len(scores),
            answered=chosen.answered,
            errors=chosen.errors,
        )
        return dataclasses.replace(self, card=self.card.model_copy(update={"calibration": calibration}))


def check_guarantee(max_error: float, confidence: float) -> None:
    for name, share in {"The accepted error": max_error, "The confidence": confidence}.items():
        if not 0 < share < 1:
            raise UserError(f"{name} must lie between 0 and 1 (0.1 is 10%), and not at {share}.")


def name_hashes(names: Iterable[str]) -> np.ndarray:
    return np.array([seed_from(name) for name in names], dtype=np.int64)
