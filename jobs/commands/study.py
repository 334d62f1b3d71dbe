"""The commands that work on a study and its run folder."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from familiar import jobs
from familiar.jobs.commands.printing import finish, print_table

_FAILURES_SHOWN = 20

Study = Annotated[str, typer.Argument(help="A YAML file, or quickstart, planted or paper.")]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="The run folder: a path, or a URI such as s3://...")]
Dir = Annotated[str, typer.Argument(metavar="DIR", help="The run folder.")]
Address = Annotated[str | None, typer.Option(envvar="RAY_ADDRESS", help="The Ray cluster to join, or auto.")]
Gpus = Annotated[int | None, typer.Option(help="Use at most this many GPUs; 0 runs on the CPU.")]
Cpus = Annotated[int | None, typer.Option(help="Use at most this many cores on each node.")]


def run(
    study: Study,
    out: Out,
    no_judge: Annotated[bool, typer.Option("--no-judge", help="Call no judge; a later run does that.")] = False,
    address: Address = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
    workers: Annotated[int | None, typer.Option(help="Hold at most this many models in memory at once.")] = None,
    gpu_memory: Annotated[float, typer.Option(help="The share of each GPU's memory to use.")] = 1.0,
    stall_seconds: Annotated[float, typer.Option(help="Replace a worker that finishes nothing for this long.")] = 900,
) -> None:
    """Compute what is missing, analyse it and write the report."""
    resources = jobs.Resources(address, gpus, cpus, workers, gpu_memory, stall_seconds)
    with contextlib.redirect_stdout(sys.stderr):  # Ray prints its own notices to stdout
        outcome = jobs.run(study, out, judging=not no_judge, resources=resources)
    finish(outcome, judges_skipped=no_judge)


def plan(study: Study, out: Out, address: Address = None, gpus: Gpus = None) -> None:
    """Say what a run would compute and cost, and what an edit invalidates. Loads no weights."""
    from rich.filesize import decimal

    found = jobs.plan(study, out, resources=jobs.Resources(address, gpus))
    if found.changes:
        print("Since the last run:", *(f"  {change}" for change in found.changes), "", sep="\n")
    print_table(
        ["stage", "for", "cached", "to compute", "then at most", "tokens", "storage"],
        [(*row[:5], *((row.tokens, decimal(row.bytes)) if row.tokens else ("", ""))) for row in found.work],
        text_columns=2,
    )
    if any(row.to_name for row in found.work):
        print('"Then at most" depends on results that are not there yet; some of it may be stored already.')
    if found.costs:
        print()
        print_table(
            ["judge", "calls", "input tokens", "output tokens", "about"],
            [
                (*cost[:4], "no price given" if cost.dollars is None else f"${cost.dollars:,.2f}")
                for cost in found.costs
            ],
            text_columns=1,
        )
    print(f"\nTo analyse: {', '.join(found.unfinished)}." if found.unfinished else "\nNothing is missing.")
    for warning in found.warnings:
        print(warning)


def status(out: Dir) -> None:
    """Count done, missing and failed items per stage, also during a run."""
    found = jobs.status(out)
    print(f"The latest run is {found.state}{', or was killed' if found.state in ('running', 'writing') else ''}.")
    print_table(["stage", "for", "done", "missing", "failed"], found.stages, text_columns=2)
    for stage, count in found.still_to_name.items():
        print(f"At most {count:,} more {stage} items depend on these.")
    for failure in found.failures[:_FAILURES_SHOWN]:
        print(f"Failed: {failure.stage} of {failure.label[:200]!r} ({failure.owner or 'all'}): {failure.reason}")
    if len(found.failures) > _FAILURES_SHOWN:
        print(f"All {len(found.failures):,} failures are in store/failures/.")


def report(
    out: Dir,
    judge: Annotated[str | None, typer.Option(help="Take the labels from this judge.")] = None,
    address: Address = None,
    cpus: Cpus = None,
) -> None:
    """Analyse and write the report from the store alone. Needs no model and no key."""
    finish(jobs.report(out, judge=judge, resources=jobs.Resources(address, 0, cpus)))


def init(folder: Annotated[Path, typer.Argument(help="A folder, or a file ending in .yaml.")] = Path()) -> None:
    """Write a commented study to start from, with an example table."""
    path = jobs.init(folder)
    print(f"Wrote {path}. Edit it, then: familiar run {path} --out runs/first")


def fetch(
    study: Study,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Fetch the revisions that this run has pinned.")
    ] = None,
) -> None:
    """Download a study's models and data, for a compute node that is offline."""
    for name, folder in jobs.fetch(study, out).items():
        print(f"{name}: {folder}")
