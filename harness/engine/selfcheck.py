"""Whether the fast path computes what the model's own forward does, tried on a few made-up sequences."""

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.forward.paths import Cache, Path
from familiar.harness.engine.forward.reader import Reader, Take
from familiar.harness.engine.forward.sequence import Selection, Sequence, resolve
from familiar.harness.engine.prompts import Renderer
from familiar.harness.rows import Intervention, Prompt, Vector

# Of uneven lengths, and with shared prefixes.
_TEXTS = ("The capital of France is", "The capital of the largest country in South America is", "Ada Lovelace wrote")
# Relative to a state's length, of which a fault in packing moves it by a large part.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 0.05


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
    last_tokens = [sequence.tokens.pop() for sequence in packed]
    fast.forward(packed, Reader(), cache)
    for sequence, token in zip(packed, last_tokens, strict=True):
        sequence.tokens.append(token)
    got = _observe(fast, packed, cache)

    def alone(nudge: float) -> list[Tensor]:
        observed = [_observe(plain, [sequence], None) for sequence in _sequences(plain, renderer, nudge)]
        return [torch.cat(parts) for parts in zip(*observed, strict=True)]

    expected, precision = alone(0), torch.finfo(fast.anatomy.model.dtype)
    errors = _errors(got, expected)
    allowed = np.full_like(errors, _TOLERANCE if precision.bits > 16 else _HALF_PRECISION_TOLERANCE)
    if not (errors <= allowed).all():  # some models amplify rounding, which a nudge of its size to the embedding shows
        allowed += 3 * _errors(alone(precision.eps), expected)
    if (errors <= allowed).all():
        return None
    layer = int(np.argmin(errors <= allowed))
    place = f"layer {layer}" if layer <= fast.anatomy.layers else "the logits"
    return f"packed tokens move {place} by {errors[layer]:.1%}"


def _errors(got: list[Tensor], expected: list[Tensor]) -> np.ndarray:
    """The largest relative error of each layer. A NaN of the model's own is left to the run, which names its row."""
    errors = [
        torch.where(theirs.isfinite().all(dim=1), (ours - theirs).norm(dim=1) / (theirs.norm(dim=1) + 1e-30), 0).max()
        for ours, theirs in zip(got, expected, strict=True)
    ]
    return np.array([error.item() for error in errors])


def _sequences(path: Path, renderer: Renderer, nudge: float = 0) -> list[Sequence]:
    anatomy = path.anatomy
    prompts = [Prompt(text, chat=False) for text in (*_TEXTS, _TEXTS[0])]
    direction = Vector(np.cos(np.arange(anatomy.width)) / np.sqrt(anatomy.width / 2))
    sequences = []
    for index, (prompt, rendered) in enumerate(zip(prompts, renderer.render(prompts), strict=True)):
        doses = [(0, nudge), (anatomy.layers // 2, 0.2 * (index == len(_TEXTS)))]
        steering = [Intervention("add", direction, layer, "all", dose, relative=True) for layer, dose in doses if dose]
        edits = tuple(resolve(each, prompt, rendered, anatomy) for each in steering)
        tokens = [*rendered.ids[: anatomy.packing_limit(windows_announced=True) - 1], rendered.ids[-1]]
        sequences.append(Sequence(index, prompt, rendered, tokens, edits, len(tokens)))
    return sequences


def _observe(path: Path, sequences: list[Sequence], cache: Cache | None) -> list[Tensor]:
    """At each sequence's last token: every layer, then the logits. On the host, as they may be on several GPUs."""
    reader = _States(sequences)
    places, logits = zip(*path.forward(sequences, reader, cache), strict=True)
    return [each.cpu() for each in (*reader.layers, torch.cat(logits)[np.argsort(np.concatenate(places))])]
