"""`familiar gate`: export a study's probe as a gate, and score new names with it."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from familiar.harness.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from familiar.harness.gate.bundle import Bundle, Calibration
    from familiar.harness.gate.gate import Gate
    from familiar.harness.store import Folder
    from familiar.jobs.layout import Location
    from familiar.jobs.manifest import Manifest

log = logging.getLogger(__name__)

PREPACK_FROM_NAMES = 500
"""Fewer names do not repay the time that it takes to prepack a model's weights."""

app = typer.Typer(help="Export an abstention gate from a run, or score names with one.", no_args_is_help=True)

WeightsOption = Annotated[str | None, typer.Option(help="The model's folder or hub id, if not where the study had it.")]
DomainOption = Annotated[str | None, typer.Option(help="The domain of rows that name none.")]
EncodingOption = Annotated[str, typer.Option(help="Of a text table.")]


def export(
    run: "Location",
    out: "Location" = "gate",
    *,
    model: str | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
    target: str | None = None,
    calibration: str | Path | None = None,
    domain: str | None = None,
    encoding: str = "utf-8",
    weights: str | None = None,
) -> "Calibration":
    """Write the gate of one of the run's models to the folder `out`, and return its guarantee.

    `max_error`, `confidence` and `target` default to the study's. The threshold comes from the study's held-out rows,
    which needs no model, or from the table `calibration`, which has `entity` and `incorrect`. Where no threshold keeps
    to `max_error`, nothing is written, and UserError says what can be guaranteed instead.
    """
    from familiar.analysis.gating.decisions import OUTCOMES, default_target
    from familiar.harness.gate.tables import read_calibration
    from familiar.harness.settings import nearest
    from familiar.harness.store import Folder
    from familiar.jobs.manifest import Manifest

    folder = Folder(run)
    manifest = Manifest.load(folder)
    settings = manifest.study.gating
    bundle = _study_bundle(folder, manifest, model)
    max_error = settings.max_error if max_error is None else max_error
    confidence = settings.confidence if confidence is None else confidence
    if calibration is not None:
        if target is not None:
            raise UserError("Give a target or calibration rows, not both: their `incorrect` column is their target.")
        rows = read_calibration(calibration, domain, encoding)
        gate = _open(bundle, weights, len(rows), trust_remote_code=bundle.card.model.trust_remote_code)
        source = Path(calibration).name
        gate.calibrate(
            rows["entity"], rows["incorrect"], rows["domain"], max_error=max_error, confidence=confidence, source=source
        )
        bundle = gate.bundle
    else:
        target = target or settings.target or default_target(bundle.card.populations)
        if target not in OUTCOMES:
            raise UserError(f"There is no target {target!r}. {nearest(target, OUTCOMES)}")
        if target not in bundle.card.populations:
            raise UserError(f"No held-out row has a label for {target}. Add gold answers or a judge to the study.")
        scores, errors = bundle.tensors[f"scores.{target}"], bundle.tensors[f"errors.{target}"]
        population = bundle.card.populations[target]
        if target != "fabricated":
            population += f", as judged by {bundle.card.judge}"
        bundle = bundle.calibrated(scores, errors, max_error, confidence, OUTCOMES[target], population)
    bundle.save(out)
    return bundle.guarantee


def score(
    gate: "Location",
    table: str | Path | None = None,
    *,
    entities: Sequence[str] = (),
    domain: str | None = None,
    encoding: str = "utf-8",
    weights: str | None = None,
    trust_remote_code: bool = False,
) -> "pd.DataFrame":
    """Load the gate's model, and return `entity`, `domain`, `score`, `risk` and `decision` for each name.

    The names are `entities`, or the `entity` column of `table`. On a model that is loaded already, use `Gate`.
    """
    import pandas as pd

    from familiar.harness.gate.bundle import Bundle
    from familiar.harness.gate.tables import read_names

    if (table is None) == (not entities):
        raise UserError("Give either a table of names, or names with --entity.")
    bundle = Bundle.load(gate)
    log.info("%s", bundle.guarantee)
    rows = read_names(table, domain, encoding) if table else pd.DataFrame({"entity": entities, "domain": domain or ""})
    bundle.card.prompts(rows["entity"], rows["domain"])  # a wrong domain is reported before the model loads
    opened = _open(bundle, weights, len(rows), trust_remote_code)
    decisions = pd.DataFrame(opened.score(rows["entity"], rows["domain"]))
    decisions.insert(1, "domain", rows["domain"].to_numpy())
    return decisions


@app.command("export")
def export_command(
    run: Annotated[str, typer.Argument(metavar="DIR", help="A run folder with gating results.")],
    out: Annotated[str, typer.Option(help="The folder to write.")] = "gate",
    model: Annotated[str | None, typer.Option(help="Which of the run's models, if it has several.")] = None,
    max_error: Annotated[float | None, typer.Option(help="The error rate that you accept, such as 0.1.")] = None,
    confidence: Annotated[float | None, typer.Option(help="Of the guarantee, such as 0.95.")] = None,
    target: Annotated[str | None, typer.Option(help="The error: incorrect_all, incorrect or fabricated.")] = None,
    calibration: Annotated[Path | None, typer.Option(help="Your own rows, with `entity` and `incorrect`.")] = None,
    domain: DomainOption = None,
    encoding: EncodingOption = "utf-8",
    weights: WeightsOption = None,
) -> None:
    """Choose the threshold for the error rate that you accept, and write the gate. Defaults are the study's."""
    guarantee = export(
        run,
        out,
        model=model,
        max_error=max_error,
        confidence=confidence,
        target=target,
        calibration=calibration,
        domain=domain,
        encoding=encoding,
        weights=weights,
    )
    typer.echo(f"Wrote the gate to {out}. {guarantee}")


@app.command("score")
def score_command(
    gate: Annotated[str, typer.Argument(help="A folder from `familiar gate export`.")],
    table: Annotated[Path | None, typer.Argument(help="A table with an `entity` column.")] = None,
    entity: Annotated[list[str] | None, typer.Option(help="A name, in place of a table. Repeatable.")] = None,
    domain: DomainOption = None,
    encoding: EncodingOption = "utf-8",
    weights: WeightsOption = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
) -> None:
    """Print each name's score, calibrated risk and decision (answer or abstain) as CSV."""
    from familiar.harness.entities.writing import csv_bytes

    decisions = score(
        gate,
        table,
        entities=entity or (),
        domain=domain,
        encoding=encoding,
        weights=weights,
        trust_remote_code=trust_remote_code,
    )
    typer.echo(csv_bytes(decisions), nl=False)


def _study_bundle(folder: "Folder", manifest: "Manifest", model: str | None) -> "Bundle":
    from familiar.harness.gate.bundle import CARD, Bundle
    from familiar.jobs.layout import RUN

    if "gating" not in manifest.study.experiments:
        raise UserError(f"The study in {folder} has no gating experiment. Add it under `experiments` and run again.")
    names = manifest.study.gating.models or list(manifest.models)
    if model is None and len(names) != 1:
        raise UserError(f"Choose one of this run's models with --model: {', '.join(names)}.")
    pin = manifest.model(model or names[0])
    # Until a run ends, the files in `results` may belong to the study as it was before an edit.
    if not folder.exists(RUN) or folder.read_json(RUN)["status"] not in ("complete", "incomplete"):
        raise UserError(f"The last run in {folder} has not finished. Let it finish, or run it again.")
    if not folder.exists(f"results/{pin.name}/{CARD}"):
        raise UserError(f"{folder} has no gate for {pin.name}. The report's gating section or its problems say why.")
    return Bundle.read(folder, f"results/{pin.name}/")


def _open(bundle: "Bundle", weights: str | None, names: int, trust_remote_code: bool) -> "Gate":
    """The gate on its own model, loaded to score this many names."""
    from familiar.harness.checkpoints import pin_checkpoint
    from familiar.harness.engine import load_engine
    from familiar.harness.gate.gate import Gate

    pin = dataclasses.replace(bundle.card.model, trust_remote_code=trust_remote_code)
    if weights:
        source = str(Path(weights).absolute()) if Path(weights).is_dir() else weights
        pin = dataclasses.replace(pin, weights=pin_checkpoint(source))
    try:
        engine = load_engine(pin, prepack=names >= PREPACK_FROM_NAMES)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{pin.weights.source} does not load; --weights says where the model is. {cause}") from error
    return Gate(bundle, engine)
