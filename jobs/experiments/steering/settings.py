"""The `steering` block of a study."""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from familiar.analysis.steering.degeneration import Language
from familiar.harness.settings import FilePath, Settings, Several
from familiar.jobs.experiments.base import Scope


class Grid(NamedTuple):
    doses: tuple[float, ...]
    controls: tuple[float, ...]
    sampled: tuple[float, ...]


class Sweep(Settings):
    """Where one direction is added, and how much of it."""

    PAPER_DEPTH: ClassVar[float] = 0.625
    PAPER_ALPHAS: ClassVar[Grid] = Grid((-24, -16, -12, -8, -4, -2, 2, 4, 8, 12, 16, 24), (2, 4, 8, 24), (-24, 8))

    layers: Several[Annotated[int, Field(ge=0)]] = ()
    """Several make a sweep over layers. The first is the main one."""
    depths: Several[Annotated[float, Field(gt=0, le=1)]] = ()
    """In place of `layers`: shares of each model's depth, short of its last layer."""
    doses: Several[float] | None = None
    """Signed. 0 is always added. By default, the paper's grid."""
    controls: Several[Annotated[float, Field(gt=0)]] | None = None
    """Doses of the random directions. By default the paper's or, with `doses`, the size of each of those."""
    sampled: Several[float] | None = None
    """Doses to confirm by sampling, at the main layer. By default the paper's or, with `doses`, the two extremes."""

    @model_validator(mode="after")
    def _one_way_to_name_layers(self) -> Self:
        if self.layers and self.depths:
            raise ValueError("give `layers` or `depths`, not both.")
        return self


class RefusalSweep(Sweep):
    PAPER_DEPTH = 0.917
    PAPER_ALPHAS = Grid((-12, -6, -3, 3, 6, 12), (3, 6, 12), (-12,))


class OwnDirection(Sweep):
    path: FilePath
    """A safetensors file."""
    tensor: str | None = None
    """Needed where the file holds several."""
    models: Several[str] | None = None
    """The models that it belongs to; all by default."""


class SteeringSettings(Scope):
    """Runs on the main prompt alone, unless `prompts` names several. Domains are pooled."""

    familiarity: Sweep = Sweep()
    refusal: RefusalSweep = RefusalSweep()
    directions: dict[str, OwnDirection] = Field(default_factory=dict)
    """Your own directions, by name."""
    unit: Literal["dose", "alpha"] = "dose"
    """What the grids hold: a share of the residual's norm, or α, which is that share × √width."""
    positions: Several[Literal["all", "prompt_point"]] = Field(default=("all", "prompt_point"), min_length=1)
    """The first is the main one, which sampled confirmations use."""
    random_directions: int = Field(default=3, ge=0, le=100)
    cross_fit: bool = True
    """Steer each entity with a direction that was fitted without it."""
    per_condition: int = Field(default=42, ge=2)
    """Entities of each condition in each domain, where conditions have to be derived from popularity."""
    steered: int | None = Field(default=None, ge=1)
    """Generate for at most this many entities of each condition. The familiarity direction is still fitted on all."""
    max_new_tokens: int = Field(default=64, ge=1)
    samples: int = Field(default=5, ge=1, le=100)
    """For the confirmations, and for the unsteered answers that decide which entities count as refused."""
    temperature: float = Field(default=0.7, gt=0)
    audit: int = Field(default=60, ge=0)
    """Steered answers that a judge reads, to check the refusal markers."""
    languages: dict[str, Language] = Field(default_factory=dict)
    """Further languages for the degeneration check, or replacements for built-in ones."""

    @field_validator("directions")
    @classmethod
    def _names_are_free(cls, directions: dict[str, OwnDirection]) -> dict[str, OwnDirection]:
        for name in directions:
            if name in ("familiarity", "refusal") or name.startswith("random"):
                raise ValueError(f"the name {name!r} is kept for a built-in direction. Choose another.")
        return directions
