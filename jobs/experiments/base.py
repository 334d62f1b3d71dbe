"""What it takes to be an experiment."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from familiar.harness.entities import normalise_label
from familiar.harness.errors import Incomplete
from familiar.harness.pins import ModelPin
from familiar.harness.settings import Settings, Several

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from familiar.harness.store import Records
    from familiar.jobs.context import Context
    from familiar.jobs.study import Study

Domain = Annotated[str, AfterValidator(normalise_label)]
"""Spelled as the entity table's reader spells it."""

Tables = dict[str, "pd.DataFrame"]

Result = dict[str, Any]
"""What an experiment found for one model. A frame becomes `results/<name>.parquet` and `.csv`, with a `model` column
added and joined to the other models' rows. Bytes become the file `results/<model>/<name>`."""


class Scope(Settings):
    """The settings that every experiment has: the part of the study that it runs on."""

    models: Several[str] | None = None
    """Model names; all by default."""
    prompts: Several[str] | None = None
    """Prompt names, the main one first; all by default."""
    domains: Several[Domain] | None = None
    """Domains of the entity table; all by default."""

    @property
    def needs_entities(self) -> bool:
        """False where the experiment has been given questions of its own."""
        return True


@dataclass(frozen=True)
class Detector:
    """One gate's scores in the gate comparison."""

    risk: "np.ndarray | Mapping[str, np.ndarray]"
    """One value for each evaluation row: higher is riskier, NaN is no score. A gate that is trained for each target
    gives them by target."""
    reads: Sequence["Records"] = ()
    """The model's records of the evaluation rows that the scores need. Their seconds and tokens are the gate's cost."""
    judge_calls: float = 0
    judge_seconds: float = 0
    """Both for each query."""


@dataclass(frozen=True)
class Experiment:
    measure: Callable[["Context", ModelPin], Awaitable[Result]]
    """Asks the context for items, step by step, and hands them to analysis. Runs once for each model."""
    section: Callable[[Tables], Any]
    """Builds its section of the report from its tables."""
    check: Callable[["Context"], None] | None = None
    """Raises UserError, before any model loads, if the study cannot support the experiment."""
    combine: Callable[["Context", Tables], Awaitable[Tables]] | None = None
    """Further tables, from the tables of all models."""
    inputs: Callable[["Study"], Mapping[str, "pd.DataFrame"]] | None = None
    """Reads the user's other files. The manifest keeps the frames, which come back as `context.inputs`."""
    fetch: Callable[["Study"], object] | None = None
    """Downloads what it needs besides the models, for `familiar fetch`."""
    gates: Callable[["Context", ModelPin, "pd.DataFrame", "pd.DataFrame"], Awaitable[dict[str, Detector]]] | None = None
    """Further detectors for the gate comparison, by name: `await gates(context, model, train, evaluation)`.

    Both frames are rows of the entity table with a boolean `fabricated` column, and they share no name. Choose, orient
    and fit on `train` (familiar and fabricated names) alone, and score `evaluation`. The context is the gating
    experiment's, so `context.capture` reuses its passes; `context.of(name)` gives this experiment's own.
    """


async def together(*steps: Awaitable[Any]) -> list[Any]:
    """Await steps side by side. Each gets as far as it can before the first error among them is raised."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, Incomplete))
    return results
