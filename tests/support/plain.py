"""The engine's slow, obvious twin: one prompt at a time, ordinary hooks on the model itself, and NumPy in float64."""

import contextlib
import functools
import math

import numpy as np
import torch

from familiar.harness.engine import Engine, Renderer
from familiar.harness.rows import Prompt, Vector
from support.models import WIDTH, tiny_model, tiny_tokenizer

QUESTION = "Who is {entity}? Say."
PROMPTS = [Prompt.about(name, QUESTION) for name in ("Al", "Alfred Żółć", "Alfred Nobel of Stockholm", "Zoë")]
TOKENIZER = tiny_tokenizer()


@functools.cache
def model_and_engine(family):
    model = tiny_model(family)
    model.set_attn_implementation("eager")
    return model, Engine(model, TOKENIZER)


def run(engine, rows):
    """Records in the order of the rows, without their timings."""
    records = dict(engine.run(rows))
    assert sorted(records) == list(range(len(rows)))
    return [{name: value for name, value in records[i].items() if name != "seconds"} for i in range(len(rows))]


def assert_close(got, expected, tolerance=1e-4):
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, str | list):
            assert got[name] == value, name
        else:
            assert np.shape(got[name]) == np.shape(value), name
            np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def direction(seed, width=WIDTH):
    values = np.random.default_rng(seed).normal(size=width)
    return Vector(values / np.linalg.norm(values))


def render(prompt):
    return Renderer(TOKENIZER).render([prompt])[0]


def modules(model):
    """For each block: itself, its activation, down projection, output projection, and last module of the attention."""
    decoder, kind = model.get_decoder(), model.config.model_type
    if kind == "gpt2":
        return [(b, b.mlp.act, b.mlp.c_proj, b.attn.c_proj, b.attn.c_proj) for b in decoder.h]
    if kind == "gpt_neox":
        return [(b, b.mlp.act, b.mlp.dense_4h_to_h, b.attention.dense, b.attention.dense) for b in decoder.layers]
    return [
        (
            b,
            b.mlp.activation_fn if kind == "phi3" else b.mlp.act_fn,
            b.mlp.down_proj,
            b.self_attn.o_proj,
            b.post_attention_layernorm if kind.startswith("gemma") else b.self_attn.o_proj,
        )
        for b in decoder.layers
    ]


@contextlib.contextmanager
def steered(model, prompt, interventions):
    """Plain hooks, for passes that recompute the whole sequence."""
    rendered = render(prompt)
    length, entity = len(rendered.ids), rendered.entity
    blocks = modules(model)

    def edit(intervention, states):
        named = {"all": range(states.shape[1]), "prompt_point": [length - 1], "entity": [entity]}
        named["entity_to_end"] = range(entity, length)
        where = intervention.positions
        vector = torch.from_numpy(intervention.vector.values)
        states = states.clone()
        for position in named[where] if isinstance(where, str) else [range(length)[where]]:
            state = states[0, position]
            if intervention.head is not None:
                state = state.view(-1, len(vector))[intervention.head]
            if intervention.operation == "add":
                state += intervention.scale * (state.norm() if intervention.relative else 1) * vector
            elif intervention.operation == "replace":
                state[:] = vector
            else:
                state -= (state @ vector) * vector / (vector @ vector)
        return states

    with contextlib.ExitStack() as hooks:
        for each in interventions:
            inputs, outputs = [], []
            if each.head is not None:
                inputs = [blocks[each.layer - 1][3]]
            elif each.layer is None:
                inputs, outputs = [blocks[0][0]], [part for block in blocks for part in (block[0], block[4])]
            elif each.layer == 0:
                inputs = [blocks[0][0]]
            else:
                outputs = [blocks[each.layer - 1][0]]
            for module in inputs:
                hooks.enter_context(module.register_forward_pre_hook(lambda _, a, i=each: (edit(i, a[0]), *a[1:])))
            for module in outputs:
                hooks.enter_context(module.register_forward_hook(lambda _, a, output, i=each: edit(i, output)))
        yield


@torch.no_grad()
def forward(model, ids):
    """Everything that a pass computes, by layer, as float64 arrays over the tokens."""
    seen = {"residual": [], "activation": [], "down_input": [], "heads": []}

    def keep(name, tensor):
        seen[name].append(tensor[0].double().numpy())

    blocks = modules(model)
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(blocks[0][0].register_forward_pre_hook(lambda _, args: keep("residual", args[0])))
        for block, activation, down, projection, _ in blocks:
            hooks.enter_context(block.register_forward_hook(lambda _, args, output: keep("residual", output)))
            hooks.enter_context(activation.register_forward_hook(lambda _, args, output: keep("activation", output)))
            hooks.enter_context(down.register_forward_pre_hook(lambda _, args: keep("down_input", args[0])))
            hooks.enter_context(projection.register_forward_pre_hook(lambda _, args: keep("heads", args[0])))
        output = model(torch.tensor([ids]), output_attentions=True, use_cache=False)
    attention = [weights[0].double().numpy() for weights in output.attentions]
    return seen | {"logits": output.logits[0].double().numpy(), "attention": attention}


def entropy(shares):
    shares = shares[shares > 0] / shares.sum()
    return -np.sum(shares * np.log(shares))


def softmax(logits):
    masses = np.exp(logits - logits.max())
    return masses / masses.sum()


def dispersion(activations):
    cap = np.quantile(np.abs(activations), 0.99, method="nearest")
    squares = np.clip(activations, -cap, cap) ** 2
    return np.sum((squares / squares.sum()) ** 2), entropy(squares)


def eigentrack(window, corrected=True):
    size, width = window.shape
    squares = np.linalg.svd(window, compute_uv=False) ** 2
    values, variance = squares / size, np.mean(window**2)
    top = np.pad(values, (0, 5))[:5]
    low, high = variance * (1 - math.sqrt(size / width)) ** 2, variance * (1 + math.sqrt(size / width)) ** 2
    points, levels = np.linspace(low, high, 512), (np.arange(64) + 0.5) / 64
    density = np.sqrt(np.abs((high - points) * (points - low))) / points
    law = np.interp(levels, np.cumsum(density) / density.sum(), points)
    compared = np.sort(squares / width) if corrected else values
    distance = np.mean(np.abs(np.interp(levels, (np.arange(size) + 0.5) / size, compared) - law)) / variance
    edges = np.linspace(0, 1.01 * max(compared.max(), law.max()), 17)
    p, q = (np.histogram(each, edges)[0] + 1e-9 for each in (compared, law))
    divergence = np.sum(p / p.sum() * np.log((p / p.sum()) / (q / q.sum())))
    ratios = [top[i] / top[i + 1] if top[i + 1] else 0 for i in (0, 1)]
    spread, total = entropy(values), values.sum()
    summary = [spread, values.var(), total, np.median(values), math.exp(spread)]
    return [*top, *ratios, *summary, divergence, distance, top[0] / total, top[:3].sum() / total]
