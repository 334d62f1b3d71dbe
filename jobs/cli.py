"""The `familiar` command."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

import typer

from familiar.harness.errors import Incomplete, UserError
from familiar.harness.garbage import collecting_rarely
from familiar.jobs.commands import entities, gate, judge, study
from familiar.jobs.commands.printing import INCOMPLETE

MISTAKE = 2
INTERRUPTED = 130

app = typer.Typer(
    help="Measure whether a language model knows an entity before it answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and with them API keys
    rich_markup_mode=None,
)
for command in (study.run, study.plan, study.status, judge.judge, study.report, study.init, study.fetch):
    app.command()(command)
app.add_typer(entities.app, name="entities")
app.add_typer(gate.app, name="gate")


class _ToStderr(logging.Handler):
    """Looks stderr up for each line, because the progress bars replace it while they are shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@collecting_rarely()
def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # or Python spends its last second looking for cycles among all that was imported
    log = logging.getLogger("familiar")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="familiar")
    except UserError as error:
        log.error("%s", error)
        sys.exit(MISTAKE)
    except Incomplete as error:
        log.error("%s Finished work is kept, and the same command does only the rest.", error)
        sys.exit(INCOMPLETE)
    except SystemExit as error:
        if error.code == INTERRUPTED:
            log.error("Interrupted. Finished work is kept, and the same command does only the rest.")
        raise
