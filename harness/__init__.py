"""Entities, prompts, the model engine, the Ray actor pool, the store and the deployable gate."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from familiar.harness.gate.gate import Gate

__all__ = ["Gate"]


def __getattr__(name: str) -> Any:
    if name != "Gate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from familiar.harness.gate.gate import Gate  # brings in torch, which most users of this package do without

    return Gate
