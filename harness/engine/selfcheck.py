"""Whether the fast path computes what the model's own forward does, tried on a few made-up sequences."""

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.devices import stack
from familiar.harness.engine.forward.paths import Cache, Path
from familiar.harness.engine.forward.reader import Reader, Take
from familiar.harness.engine.forward.sequence import Selection, Sequence, resolve
from familiar.harness.engine.prompts import Renderer
from familiar.harness.rows import Intervention, Prompt, Vector

# Of uneven lengths, and with shared prefixes.
_TEXTS = ("The capital of France is", "The capital of the largest country in South America is", "Ada Lovelace wrote")
# Relative to a state's length, of which a fault in packing moves it by a large part.
_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-3}
_HALF_PRECISION_TOLERANCE = 0.1


class _States(Reader):
    sites = ("residual",)

    def __init__(self, sequences: list[Sequence]) -> None:
        self.selections = (Selection.last(sequences),)
        self.layers: list[Tensor] = []

    def read(self, site: str, layer: int, take: Take) -> None:
        self.layers.append(take(self.selections[0]).float())


@torch.inference_mode()
def disagreement(fast: Path, plain: Path, renderer: Renderer) -> str | None:
    """None if the paths agree; otherwise how they differ."""
    packed = _sequences(fast, renderer)
    cache = Cache(packed, fast.anatomy.layers, lasting=True)
    next_tokens = [sequence.tokens.pop() for sequence in packed]
    fast.forward(packed, Reader(), cache)
    for sequence, token in zip(packed, next_tokens, strict=True):
        sequence.tokens.append(token)
    got = _observe(fast, packed, cache)
    alone = [_observe(plain, [sequence], None) for sequence in _sequences(plain, renderer)]

    tolerance = _TOLERANCES.get(fast.anatomy.model.dtype, _HALF_PRECISION_TOLERANCE)
    for name, ours in got.items():
        theirs = torch.cat([each[name] for each in alone])
        # A model that gives NaN either way is left to the run, which names the row and the layer.
        errors = ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1))[
            theirs.isfinite().all(dim=-1) & theirs.any(dim=-1)
        ]
        if not (errors <= tolerance).all():
            return f"its {name} differ from the plain forward's by up to {errors.max():.1%}"
    return None


def _sequences(path: Path, renderer: Renderer) -> list[Sequence]:
    anatomy = path.anatomy
    prompts = [Prompt(text, chat=False) for text in (*_TEXTS, _TEXTS[0])]
    direction = Vector(np.cos(np.arange(anatomy.width)) / np.sqrt(anatomy.width))
    steering = Intervention("add", direction, anatomy.layers // 2, scale=0.3, relative=True)
    sequences = []
    for index, (prompt, rendered) in enumerate(zip(prompts, renderer.render(prompts), strict=True)):
        edits = (resolve(steering, prompt, rendered, anatomy),) if index == len(_TEXTS) else ()
        tokens = [*rendered.ids[: anatomy.context - 1], rendered.ids[-1]]
        sequences.append(Sequence(index, prompt, rendered, tokens, edits, len(tokens)))
    return sequences


def _observe(path: Path, sequences: list[Sequence], cache: Cache | None) -> dict[str, Tensor]:
    reader = _States(sequences)
    places, logits = zip(*path.forward(sequences, reader, cache), strict=True)
    return {"residuals": stack(reader.layers), "logits": torch.cat(logits)[np.argsort(np.concatenate(places))]}
