"""The benchmark's results as Markdown."""

import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import torch

from benchmarks.engine.floor import Machine
from benchmarks.engine.race import ENGINE, FLOOR
from benchmarks.engine.subject import Subject

TARGETS = {"capture": 2, "sampling": 3, "sweep": 3, "features": 5}
"""Times the best peer's speed."""
NEAR_FLOOR, MIXING_TARGET = 0.85, 0.95


def setting(subject: Subject, machine: Machine, scale: float) -> dict[str, Any]:
    cpu = f"{torch.get_num_threads()} CPU threads ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    libraries = ("torch", "transformers", "nnsight")
    return {
        "model": subject.label,
        "parameters": subject.model.num_parameters(),
        "dtype": str(subject.model.dtype).removeprefix("torch."),
        "device": torch.cuda.get_device_name() if subject.on_gpu else cpu,
        "path": subject.engine.note,
        "scale": scale,
        "versions": {name: found.version for name in libraries for found in metadata.distributions(name=name)},
        **machine._asdict(),
    }


def markdown(results: dict[str, Any]) -> str:
    parts = [_introduction(results["setting"])]
    if cells := results["cells"]:
        head = ["Workload", "familiar", "Best peer", "Speed-up", "Share of the floor's speed", "Target"]
        parts.append(_table(head, list(_verdicts(cells))))
        head = ["Workload", "Contender", "Batch", "Rows timed", "Seconds", "ms a row", "Tokens an answer", "Check"]
        parts.append(_table(head, [_details(cell) for cell in cells]))
    if mixing := results.get("mixing"):
        parts.append(
            f"A batch of mixed settings decodes at {mixing['share']:.1%} of unsteered speed ({mixing['rows']} rows, "
            f"{mixing['steps']} steps, best of three). The target of {MIXING_TARGET:.0%} is "
            f"{'met' if mixing['share'] >= MIXING_TARGET else 'missed'}."
        )
    if drift := results.get("drift"):
        parts.append(
            f"In bfloat16, {drift['rows']} prompts were run alone and in one batch. Of their answers of up to "
            f"{drift['tokens']} tokens, {drift['changed']['greedy']} greedy and {drift['changed']['sampled']} sampled "
            "ones changed."
        )
        shifts = [[f"`{name}`", *(f"{value:.1e}" for value in each.values())] for name, each in drift["shifts"].items()]
        parts.append(_table(["Readout", "Median relative shift", "Largest"], shifts))
    return "\n\n".join(parts)


def _introduction(setting: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    scaled = f" A trial at {setting['scale']:g} of the full size." if setting["scale"] != 1 else ""
    return (
        f"{setting['model']} ({setting['parameters'] / 1e9:.2f}B) in {setting['dtype']} on {setting['device']}, with "
        f"{versions}. Measured: {setting['flops'] / 1e9:,.0f} GFLOP/s and "
        f"{setting['bytes_per_second'] / 1e9:,.0f} GB/s. {setting['path']}{scaled}"
    )


def _verdicts(cells: list[dict[str, Any]]) -> Iterator[list[str]]:
    for workload in dict.fromkeys(cell["workload"] for cell in cells):
        own = [cell for cell in cells if cell["workload"] == workload and cell["rows"]]
        pace = {cell["contender"]: cell["seconds"] / cell["rows"] for cell in own}
        ours, floor = pace.pop(ENGINE), pace.pop(FLOOR)
        best = min(pace, key=pace.__getitem__)
        speedup, share = pace[best] / ours, floor / ours
        times = [f"{1000 * ours:.1f} ms a row", f"{best}, {1000 * pace[best]:.1f} ms a row"]
        yield [workload, *times, f"{speedup:.2f}×", f"{share:.0%}", _verdict(TARGETS.get(workload), speedup, share)]


def _verdict(target: int | None, speedup: float, share: float) -> str:
    if target is None:
        return "none"
    if speedup >= target or share >= NEAR_FLOOR:
        return f"{target}×: met" + ("" if speedup >= target else " by the floor")
    return f"{target}×: missed; the floor allows {speedup / share:.1f}×"


def _details(cell: dict[str, Any]) -> list[str]:
    if not cell["rows"]:
        return [cell["workload"], cell["contender"], "", "", "", "", "", cell["note"]]
    tried = f" (of {', '.join(map(str, cell['tried']))})" if len(cell["tried"] or ()) > 1 else ""
    return [
        cell["workload"],
        cell["contender"],
        f"{cell['batch'] or ''}{tried}",
        f"{cell['rows']:,} of {cell['total']:,}",
        f"{cell['seconds']:.1f}",
        f"{1000 * cell['seconds'] / cell['rows']:.1f}",
        f"{cell['answer_tokens']:.0f}" if cell["answer_tokens"] is not None else "",
        ("DISAGREES: " if cell["agrees"] is False else "") + cell["note"],
    ]


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
