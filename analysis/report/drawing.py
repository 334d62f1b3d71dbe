"""Colours and marks that mean the same in every figure."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.report.words import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAGE_WIDTH = 7.0
"""In inches, of a two-column paper. Figures are drawn at the size they are printed."""

# Okabe and Ito's colours, which readers with a colour vision deficiency can tell apart, then Paul Tol's muted ones.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INDIGO, WINE, OLIVE, TEAL, FOREST, ROSE = "#332288", "#882255", "#999933", "#44AA99", "#117733", "#CC6677"
BROWN, GREY, INK = "#8C613C", "#8A8F98", "#222222"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INDIGO, WINE, OLIVE, TEAL, FOREST, ROSE, INK, BROWN)

MEANINGS = {
    BLUE: ("probe", "known", "real", "familiarity"),
    VERMILION: ("fabricated", "unknown", "incorrect", "E"),
    GREEN: ("dispersion", "correct"),
    BROWN: ("K",),
    ROSE: ("K+entropy", "E+entropy"),
    PURPLE: ("refusal", "refuse", "semantic_entropy"),
    ORANGE: ("obscure", "first_token_entropy", "entropy"),
    SKY: ("d2hscore",),
    INDIGO: ("eigentrack",),
    WINE: ("mind",),
    OLIVE: ("popularity",),
    GREY: ("ngram", "ngram_cv", "random", "control"),
}
_FIXED = {name: shade for shade, names in MEANINGS.items() for name in names}


def colour(concept: str) -> str:
    """The colour of a readout, gate, condition, direction or verdict. Controls and baselines are grey."""
    return GREY if concept.startswith("random") else _FIXED.get(concept, TEAL)


def colours(names: Iterable[str]) -> dict[str, str]:
    """Colours for the user's names, such as models or domains. The same names get the same colours in any order."""
    return {name: PALETTE[rank % len(PALETTE)] for rank, name in enumerate(sorted(set(names)))}


def band(axes: "Axes", x: ArrayLike, y: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any) -> None:
    """A curve with its interval shaded. `style` goes to `plot`."""
    x, y, low, high = (np.asarray(values, dtype=float) for values in (x, y, low, high))
    (line,) = axes.plot(x, y, **{"marker": "o", **style})
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def whiskers(
    axes: "Axes",
    position: ArrayLike,
    value: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    horizontal: bool = False,
    **style: Any,
) -> None:
    """Points with their intervals, upright or `horizontal`. `style` goes to `plot`."""
    at, value, low, high = (np.atleast_1d(np.asarray(values, dtype=float)) for values in (position, value, low, high))
    style = {"marker": "o", "markersize": 4, "linestyle": "none", **style}
    (points,) = axes.plot(*((value, at) if horizontal else (at, value)), **style)
    (axes.hlines if horizontal else axes.vlines)(at, low, high, color=points.get_color(), linewidth=1)


def reference_line(axes: "Axes", value: float, *, vertical: bool = False, **style: Any) -> None:
    """A quiet line behind the data, as for chance or zero."""
    style = {"color": GREY, "linewidth": 0.7, "linestyle": ":", "zorder": 0, **style}
    (axes.axvline if vertical else axes.axhline)(value, **style)


def heat_map(
    axes: "Axes",
    values: ArrayLike,
    rows: Sequence[Any],
    columns: Sequence[Any],
    *,
    low: float = 0.0,
    high: float = 1.0,
    cmap: str = "RdBu",
    digits: int = 2,
) -> Any:
    """A labelled matrix, with each value written in its cell while they fit. Returns what `colorbar` takes."""
    matrix = np.asarray(values, dtype=float)
    edges = [np.arange(count + 1) - 0.5 for count in matrix.shape[::-1]]
    small = max(matrix.shape) <= 10
    look: dict[str, Any] = {"edgecolors": "white", "linewidth": 1} if small else {"rasterized": True}
    mesh = axes.pcolormesh(*edges, matrix, vmin=low, vmax=high, cmap=cmap, **look)
    axes.set_ylim(len(matrix) - 0.5, -0.5)
    longest = max((len(str(label)) for label in columns), default=0)
    crowded = longest > 3 and longest * len(columns) > 18
    tilt = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    for set_ticks, labels, style in ((axes.set_xticks, columns, tilt), (axes.set_yticks, rows, {})):
        shown = range(0, len(labels), 1 if small else -(-len(labels) // 12))
        set_ticks(shown, [str(labels[position]) for position in shown], **style)  # type: ignore[arg-type]
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(matrix) if small else ():
        dark = np.isfinite(value) and np.dot(mesh.cmap(mesh.norm(value))[:3], (0.3, 0.59, 0.11)) < 0.5
        size = 7 if matrix.shape[1] <= 5 else 5
        axes.text(column, row, number(value, digits), ha="center", va="center", size=size, c="white" if dark else INK)
    return mesh
