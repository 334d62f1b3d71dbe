"""The least time in which any engine could do a workload on this machine.

It is the larger of the arithmetic over the measured matrix rate and the memory traffic over the measured bandwidth.
Only the weights' products count as arithmetic, and a token that rows share counts once in each block that shares it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from benchmarks.engine.subject import Subject, timed
from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.cpu import can_prepack, prepacked
from familiar.harness.rows import Capture, Generate, Record, Row, Trace


class Machine(NamedTuple):
    flops: float
    bytes_per_second: float


@torch.inference_mode()
def measure_machine(subject: Subject) -> Machine:
    """The best rates seen, over both matrix libraries and several batch sizes, on the weights of the first block."""
    model, flops = subject.model, 0.0
    linears = [each for each in Anatomy(model).blocks[0].module.modules() if _weights(each, recurse=False)]
    for linear in {linear.weight.shape: linear for linear in linears}.values():
        for rows in (4096, 16384) if subject.on_gpu else (256, 1024):
            width = getattr(linear, "in_features", len(linear.weight))
            inputs = torch.randn(rows, width, dtype=model.dtype, device=model.device)
            for product in (linear, prepacked(linear)) if can_prepack(linear) else (linear,):
                flops = max(flops, 2 * rows * linear.weight.numel() / _fastest(product, inputs))
    memory = torch.ones(1 << 26, device=model.device)
    return Machine(flops, memory.nbytes / _fastest(torch.sum, memory))


def _fastest(work: Callable[[Any], Any], argument: Any) -> float:
    return min(timed(lambda: work(argument))[1] for _ in range(10))


def _weights(module: nn.Module | None, recurse: bool = True) -> int:
    return sum(weight.numel() for weight in module.parameters(recurse) if weight.ndim == 2) if module else 0


def floor_seconds(subject: Subject, machine: Machine, records: Mapping[Row, Record]) -> float:
    anatomy = subject.engine.anatomy
    edited = sorted({each.layer for row in records for each in getattr(row, "interventions", ())})
    counts = {layer: _distinct_tokens(subject, records, layer) for layer in (0, *edited)}
    head = _weights(anatomy.model.get_output_embeddings())
    products = 0
    for number, block in enumerate(anatomy.blocks, start=1):
        tokens, read, with_logits = counts[max(layer for layer in counts if layer < number)]
        if number < anatomy.layers:
            products += tokens * _weights(block.module)
        else:  # nothing attends to the last block's output, so only its keys and values are needed everywhere
            keys = sum(_weights(getattr(block.attention, name, None)) for name in ("k_proj", "v_proj"))
            products += (tokens - read) * keys + read * _weights(block.module) + with_logits * head
    passes = max(len(record.get("tokens", ())) or 1 for record in records.values())
    traffic = passes * (sum(_weights(block.module) for block in anatomy.blocks) + head) * subject.model.dtype.itemsize
    return max(2 * products / machine.flops, traffic / machine.bytes_per_second)


def _distinct_tokens(subject: Subject, records: Mapping[Row, Record], layer: int) -> tuple[int, int, int]:
    """How many tokens differ, given the edits up to `layer`: in all, among those read, and among those with logits."""
    nodes: dict[tuple[Any, int], int] = {}
    read, with_logits = set(), set()
    prompts = subject.engine.renderer.render(row.prompt for row in records)
    for (row, record), prompt in zip(records.items(), prompts, strict=True):
        answer = row.answer if isinstance(row, Trace) else record.get("tokens", [])
        fed = answer[:-1] if isinstance(row, Generate) and len(answer) == row.decoding.max_new_tokens else answer
        node: Any = tuple(each for each in getattr(row, "interventions", ()) if each.layer <= layer)
        path = [node := nodes.setdefault((node, token), len(nodes)) for token in (*prompt.ids, *fed)]
        if isinstance(row, Trace):
            read.update(path[len(prompt.ids) :])
        else:
            with_logits.update(path[len(prompt.ids) - 1 :])
        if isinstance(row, Capture):
            read.add(path[prompt.entity])
    return len(nodes), len(read | with_logits), len(with_logits)
