"""The one place where figures are set up and saved. No pyplot, so no window and no global figure."""

import io
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogFormatter, NullFormatter

from familiar.analysis.report.drawing import PAGE_WIDTH, PALETTE

CHARACTERS_PER_INCH = 15
_UNLABELLED = re.compile(r"$|_(child\d+|container\d+|nolegend_)$")


@contextmanager
def paper_style() -> Iterator[None]:
    """Our style, whatever the user's matplotlibrc says."""
    cycle = {"axes.prop_cycle": cycler(color=PALETTE)}
    with matplotlib.style.context(["default", Path(__file__).with_name("paper.mplstyle"), cycle]):
        yield


def panel_grid(
    panels: int, columns: int, width: float | None, height: float, sharex: bool, sharey: bool
) -> tuple[Figure, list[Axes]]:
    columns = max(1, min(columns, panels))
    rows = -(-panels // columns)
    size = (width or min(PAGE_WIDTH, 1.2 + 2.4 * columns), 0.5 + rows * height)
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).flat)
    for position in range(panels, len(axes)):
        axes[position].remove()
        axes[position - columns].tick_params(labelbottom=True)
    return figure, axes[:panels]


def label_edges(axes: list[Axes], columns: int, xlabel: str | None, ylabel: str | None) -> None:
    for position, panel in enumerate(axes):
        if xlabel and position + columns >= len(axes):
            panel.set_xlabel(xlabel)
        if ylabel and position % columns == 0:
            panel.set_ylabel(ylabel)


def shared_legend(figure: Figure, axes: list[Axes]) -> None:
    """One legend below the panels, with each label once, unless the figure has a legend already."""
    if figure.legends or any(panel.get_legend() for panel in axes):
        return
    handles: dict[str, Any] = {}
    for panel in axes:
        # Not `get_legend_handles_labels`, which would drop a user's name that starts with an underscore.
        artists: list[Any] = [*panel.lines, *panel.collections, *panel.patches, *panel.containers]
        for artist in artists:
            if not _UNLABELLED.match(label := str(artist.get_label() or "")):
                handles.setdefault(label, artist)
    if handles:
        rows = _legend_rows([len(label) + 6 for label in handles], 1.1 * CHARACTERS_PER_INCH * figure.get_figwidth())
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": -(-len(handles) // rows)}
        legend = figure.legend(handles.values(), ["entry"] * len(handles), **place)
        for text, label in zip(legend.get_texts(), handles, strict=True):
            text.set_text(label)
        figure.set_figheight(figure.get_figheight() + 0.16 * rows)


def _legend_rows(lengths: list[int], room: float) -> int:
    """The fewest rows in which entries of these lengths, filled in by column, fit side by side."""
    for rows in range(1, len(lengths)):
        if sum(max(column) for column in np.array_split(lengths, -(-len(lengths) // rows))) <= room:
            return rows
    return len(lengths)


def save(figure: Figure, axes: list[Axes]) -> tuple[bytes, bytes]:
    """The figure as SVG and as PDF, without dates. Axis labels that start with a word get a capital."""
    for panel in axes:
        _wrap_title(panel, figure.get_figwidth())
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        axis.label.set_text(re.sub(r"^[a-z](?=[a-z]+\b(?!\())", lambda first: first[0].upper(), axis.label.get_text()))
        if isinstance(axis.get_major_formatter(), LogFormatter):  # it writes mathtext, which is switched off
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}".replace("-", "−")))
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(NullFormatter())
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    figure.set_layout_engine(None)  # the layout stands. With any engine, even "none", saving draws the figure twice
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return svg.getvalue(), pdf.getvalue()


def _wrap_title(panel: Axes, figure_width: float) -> None:
    place = panel.get_subplotspec()
    room = max(12, int((figure_width - 0.5) / (place.get_gridspec().ncols if place else 1) * CHARACTERS_PER_INCH))
    lines = panel.get_title("left").splitlines()
    if any(len(line) > room for line in lines):
        panel.set_title("\n".join(textwrap.fill(line, room, max_lines=3, placeholder="…") for line in lines))
