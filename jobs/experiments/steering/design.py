"""From the settings to the arms of one model's sweep."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Literal, NamedTuple

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.jobs.experiments.steering.settings import Grid, OwnDirection, SteeringSettings, Sweep

PAPER_WIDTH = 3840


class Site(NamedTuple):
    """A direction at a layer."""

    direction: str
    layer: int


class Arm(NamedTuple):
    """One setting, under which every steered entity is asked."""

    direction: str
    layer: int
    positions: Literal["all", "prompt_point"]
    decoding: Literal["greedy", "sampled"]
    dose: float


def grids_by_site(
    settings: SteeringSettings, model: ModelPin, stated_layers: Mapping[str, tuple[int, ...]]
) -> dict[Site, Grid]:
    """Each direction at each of its layers, main ones first, with its grid in doses.

    `stated_layers` holds, for a user's direction, the layer that its file names, if it does.
    """
    sweeps: dict[str, Sweep] = {"familiarity": settings.familiarity, "refusal": settings.refusal}
    sweeps |= {name: own for name, own in settings.directions.items() if own.models is None or model.name in own.models}
    grids = {}
    for name, sweep in sweeps.items():
        grid = _in_doses(sweep, settings.unit, model.width)
        for rank, layer in enumerate(_layers(name, sweep, model, stated_layers.get(name, ()))):
            grids[Site(name, layer)] = grid._replace(sampled=()) if rank else grid
    return grids


def arms(settings: SteeringSettings, grids: Mapping[Site, Grid]) -> list[Arm]:
    """Every arm once. Each curve has its own dose 0, and all of those are the same unsteered answers."""
    main = settings.positions[0]
    found = []
    for rank, (site, grid) in enumerate(grids.items()):
        if grid.doses or grid.sampled or rank == 0:
            curve = product(settings.positions, sorted({0.0, *grid.doses}))
            found += [Arm(*site, positions, "greedy", dose) for positions, dose in curve]
        if grid.sampled or rank == 0:
            found += [Arm(*site, main, "sampled", dose) for dose in sorted({0.0, *grid.sampled})]
    for site, grid in grids.items():
        for number, positions, dose in product(range(settings.random_directions), settings.positions, grid.controls):
            found.append(Arm(f"random_{number + 1}", site.layer, positions, "greedy", dose))
    return list(dict.fromkeys(found))


def stays_put(model: ModelPin, layer: int) -> bool:
    """Whether no block above `layer` writes keys and values, so that an edit there is seen by no later position."""
    return layer >= (model.last_key_layer or model.layers)


def _layers(name: str, sweep: Sweep, model: ModelPin, stated: tuple[int, ...]) -> list[int]:
    own = isinstance(sweep, OwnDirection)
    place = f"steering.{'directions.' * own}{name}.layers"
    depths = sweep.depths or (() if own else (sweep.PAPER_DEPTH,))
    layers = sweep.layers or [max(1, min(round(depth * model.layers), model.layers - 1)) for depth in depths] or stated
    if not layers:
        raise UserError(f"{place}: this is required, because the file does not say which layer the direction is for.")
    if max(layers) > model.layers:
        raise UserError(
            f"{place}: {model.name} has no layer {max(layers)}; its last is {model.layers}. "
            "`depths` suits models of different sizes."
        )
    return list(dict.fromkeys(layers))


def _in_doses(sweep: Sweep, unit: str, width: int) -> Grid:
    def convert(values: tuple[float, ...], divisor: float) -> tuple[float, ...]:
        return tuple(sorted({value / divisor for value in values if value}))

    own_divisor = math.sqrt(width) if unit == "alpha" else 1.0
    if sweep.doses is None:
        paper_divisor = math.sqrt(width if unit == "alpha" else PAPER_WIDTH)
        grid = Grid(*(convert(alphas, paper_divisor) for alphas in sweep.PAPER_ALPHAS))
    else:
        doses = convert(sweep.doses, own_divisor)
        grid = Grid(doses, tuple(sorted(set(map(abs, doses)))), tuple(sorted({*doses[:1], *doses[-1:]})))
    return Grid(
        grid.doses,
        grid.controls if sweep.controls is None else convert(sweep.controls, own_divisor),
        grid.sampled if sweep.sampled is None else convert(sweep.sampled, own_divisor),
    )
