"""One experiment's part of the report. Everything given to it is plain text, and is escaped."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pandas as pd

from familiar.analysis.report.page import templates
from familiar.analysis.report.tables import MAX_ROWS, OPEN_ROWS, printed
from familiar.harness.keys import digest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PIXELS_PER_INCH = 132
FEW_MODELS = 3
"""Up to this many models each get a finding, and a row of a shared figure. More are summarised."""


class Section:
    """Findings come first, however late they are added. All else appears in the order of the calls."""

    def __init__(self, title: str, summary: str = "") -> None:
        self.title = title
        self.summary = summary
        """What the experiment asks and how, in a sentence or two."""
        self.findings: list[str] = []
        self.blocks: list[dict[str, Any]] = []
        self.files: dict[str, bytes] = {}

    def finding(self, sentence: str) -> None:
        """A result in words, with its interval and n. The command line prints these too."""
        self.findings.append(sentence)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def note(self, text: str) -> None:
        """A caveat, or what could not be estimated and why."""
        self.blocks.append({"kind": "note", "text": text})

    def table(
        self,
        frame: pd.DataFrame,
        caption: str,
        columns: Mapping[str, str] | Iterable[str] | None = None,
        *,
        digits: int = 2,
        folded: bool | None = None,
    ) -> None:
        """`columns` chooses columns and, as a mapping, gives their headers. An empty frame adds nothing.

        `x_low` and `x_high` are printed as the interval of `x`. A long table starts folded, and a very long one is cut.
        """
        if not frame.empty:
            self.blocks.append(
                {
                    "kind": "table",
                    "caption": caption,
                    "columns": printed(frame.head(MAX_ROWS), columns, digits),
                    "rows": len(frame),
                    "folded": len(frame) > OPEN_ROWS if folded is None else folded,
                }
            )

    @contextmanager
    def figure(
        self,
        name: str,
        caption: str,
        panels: int = 1,
        *,
        columns: int = 3,
        xlabel: str | None = None,
        ylabel: str | None = None,
        width: float | None = None,
        height: float = 1.8,
        sharex: bool = True,
        sharey: bool = True,
        legend: bool = True,
    ) -> Iterator[list["Axes"]]:
        """Yield a list of panels to draw on, then add the figure to the page and as `figures/<name>.pdf`.

        `width` is the figure's and `height` one row's, in inches. Labelled artists get one legend below the panels.
        Mathtext is off: write ρ and α as they are.
        """
        from familiar.analysis.report import figures

        path = f"figures/{_file_name(name)}.pdf"
        if path in self.files:
            raise ValueError(f"two figures are named {name!r}")
        with figures.paper_style():
            figure, axes = figures.panel_grid(max(1, panels), columns, width, height, sharex, sharey)
            yield axes
            figures.label_edges(axes, columns, xlabel, ylabel)
            if legend:
                figures.shared_legend(figure, axes)
            svg, self.files[path] = figures.save(figure, axes)
        image = {"svg": base64.b64encode(svg).decode(), "pixels": round(figure.get_figwidth() * PIXELS_PER_INCH)}
        self.blocks.append({"kind": "figure", "caption": caption, "path": path, **image})


def render_section(build: Callable[[Any], Section], tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """An experiment's section as `title`, `findings`, `html`, and the bytes of each `figures/<name>.pdf`."""
    section = build(tables)
    html = templates().get_template("section.html").render(section=section)
    return {"title": section.title, "findings": list(section.findings), "html": html, **section.files}


def _file_name(name: str) -> str:
    """Safe on any file system. A name that had to change gets a hash, so that two names stay two files."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip(".-")[:100]
    return safe if safe == name else f"{safe}-{digest(name)[:6]}".lstrip("-")
