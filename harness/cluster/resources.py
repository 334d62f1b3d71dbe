"""What a run may use. None of it changes a result, so none of it is part of a key."""

import os
from dataclasses import dataclass, field

from familiar.harness.errors import UserError


@dataclass(frozen=True)
class Resources:
    address: str | None = field(default_factory=lambda: os.environ.get("RAY_ADDRESS") or None)
    """The cluster to join, or `auto` for the one on this machine. A Ray job sets RAY_ADDRESS, and so joins its own."""
    gpus: int | None = None
    """At most this many GPUs; 0 runs models on the CPU."""
    cpus: int | None = None
    """At most this many cores on each node."""
    workers: int | None = None
    """At most this many models in memory at once. Without GPUs, the cores are divided among them."""
    gpu_memory: float = 1.0
    """The share of each GPU's memory to use."""
    stall_seconds: float = 900.0
    """A worker that finishes nothing for this long is replaced."""

    def __post_init__(self) -> None:
        for name, least in {"gpus": 0, "cpus": 1, "workers": 1, "stall_seconds": 1}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise UserError(f"{name} must be at least {least}, not {value}.")
        if not 0 < self.gpu_memory <= 1:
            raise UserError(f"gpu_memory is a share, above 0 and at most 1, not {self.gpu_memory}.")

    @property
    def joins(self) -> bool:
        return self.address not in (None, "local")
