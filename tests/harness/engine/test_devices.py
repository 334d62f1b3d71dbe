"""The code for GPUs, on the `meta` device: there a tensor left on the host, or a wait for a value, is an error."""

import numpy as np
import pytest
import torch

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.forward.paths import Cache, FastPath
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Sequence, resolve
from familiar.harness.engine.prompts import Renderer
from familiar.harness.engine.readouts.capture import CaptureRecorder
from familiar.harness.engine.readouts.trace import TraceRecorder
from familiar.harness.engine.sampling import choose
from familiar.harness.rows import Decoding, Intervention, Readouts
from support.models import LAYERS, tiny_model
from support.plain import PROMPTS, TOKENIZER, direction, render


class OneDevice(torch.overrides.TorchFunctionMode):
    """`meta` itself lets some operations take indices from the host, which CUDA would refuse or wait for."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        assert len({leaf.device for leaf in leaves if torch.is_tensor(leaf) and leaf.ndim}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.fixture(params=["qwen3", "gemma2"])
def path(request, monkeypatch):
    monkeypatch.setattr(Anatomy, "device", torch.device("meta"))
    path = FastPath(tiny_model(request.param).to("meta", torch.bfloat16))
    with torch.inference_mode(), OneDevice():
        yield path


def sequences(path, answer=()):
    interventions = [
        Intervention("add", direction(0), 2, "all", 0.5, relative=True),
        Intervention("project_out", direction(1), None),
        Intervention("replace", direction(2, 16), 2, "prompt_point", head=1),
    ]
    prompt, rendered = PROMPTS[1], render(PROMPTS[1])
    edits = [(), (), *((resolve(each, prompt, rendered, path.anatomy),) for each in interventions)]
    return [Sequence(index, prompt, rendered, [*rendered.ids, *answer], own, 99) for index, own in enumerate(edits)]


def test_readouts_stay_on_the_device(path):
    readouts = Readouts(True, "activation", True, True, True, True, True, tokens=(1,), logits=("Y",))
    for recorder in (
        CaptureRecorder(path.anatomy, sequences(path), readouts, Renderer(TOKENIZER)),
        TraceRecorder(path.anatomy, sequences(path, range(9, 20)), features=True),
    ):
        columns = recorder.finish(path.forward(recorder.sequences, recorder))
        assert all(column.is_meta and len(column) == 5 for column in columns.values())


def test_decoding_stays_on_the_device(path):
    batch = sequences(path)
    cache = Cache(batch, LAYERS, lasting=True)
    for _ in range(2):
        [(places, logits)] = path.forward(batch, Reader(), cache)
        choice = choose(logits, Decoding(0.7, top_k=9, top_p=0.9), places, np.zeros_like(places))
        assert all(part.is_meta and part.shape == (5,) for part in choice)
        for sequence in batch:
            sequence.tokens.append(9)
