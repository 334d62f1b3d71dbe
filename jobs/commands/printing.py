"""Results as text on stdout."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from familiar.jobs.results import Outcome

INCOMPLETE = 1
"""The exit status of a run that has left work undone."""


def finish(outcome: "Outcome", *, judges_skipped: bool = False) -> None:
    """Print the findings. If work is left, say how to continue and exit non-zero, unless leaving it was asked for."""
    for title, findings in outcome.findings.items():
        print(title, *(f"  {finding}" for finding in findings), "", sep="\n")
    stages = {stage: tally for stage, tally in outcome.stages.items() if tally["computed"] or tally["cached"]}
    print("; ".join(f"{stage}: {t['computed']:,} computed, {t['cached']:,} cached" for stage, t in stages.items()))
    print(f"Report: {outcome.folder}/report.html")
    if outcome.awaits_judges and judges_skipped:
        print("The models' work is done. To judge their answers, run this again without --no-judge.", file=sys.stderr)
    elif not outcome.complete:
        print("\nThe results are incomplete.", *(f"  {line}" for line in outcome.problems), sep="\n", file=sys.stderr)
        # A URI's options and credentials are never printed, and without them it would name another place.
        out, note = ("URI", ", with the same URI,") if "://" in outcome.folder else (outcome.folder, "")
        print(f"Finished work is kept. `familiar run STUDY --out {out}`{note} does only the rest.", file=sys.stderr)
        raise typer.Exit(INCOMPLETE)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int) -> None:
    """The first `text_columns` are set flush left and the others flush right."""
    cells = [list(header), *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row))
        print("  ".join(aligned).rstrip())
