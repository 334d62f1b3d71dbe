"""The statistical choices that every analysis shares."""

from typing import Literal

from pydantic import Field

from familiar.harness.settings import Settings


class Method(Settings):
    selection: Literal["held_out", "in_sample"] = "held_out"
    """`held_out` chooses layers, cells and signs inside the folds. `in_sample` chooses them on the reported rows,
    by folded AUROC."""
    splits: Literal["hashed", "file_order"] = "hashed"
    """`hashed` takes folds and subsets from a seeded hash of the name; `file_order` draws as the main paper does."""
    dispersion_points: Literal["prompt", "both"] = "prompt"
    """Where the dispersion cell may lie: at the prompt point, or at the entity point too."""
    permutations: int = Field(999, ge=19, le=100_000)
    """Label shuffles behind each "above chance"."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Follows the study's seed unless given."""
