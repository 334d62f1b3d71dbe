"""How readouts look into a pass, without knowing which path runs it."""

from collections.abc import Callable, Collection

from torch import Tensor

from familiar.harness.engine.forward.sequence import Selection

Take = Callable[[Selection], Tensor]
"""Gives the selected tokens' values at the current site, as [*selection's shape, width] in the model's dtype."""


class Reader:
    """Called as the pass reaches each site. This base reads nothing."""

    selections: tuple[Selection, ...] = ()
    """Every token that it will take. Those, and each sequence's last, are all that the top blocks compute."""
    sites: Collection[str] = ()
    """Which of `residual`, `activation`, `down_input` and `heads` it reads."""
    queries: Selection | None = None
    """The tokens, among the selections, whose attention weights it reads."""
    last_layer: int | None = None
    """Where the pass can stop. There are then no logits."""

    def read(self, site: str, layer: int, take: Take) -> None:
        """`layer` is the block's number for a site inside a block."""

    def attention(self, layer: int, weights: Tensor) -> None:
        """`weights` is float32 [queries, heads, key positions], and zero beyond each query's own position."""
