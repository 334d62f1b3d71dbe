"""This machine's GPUs, as the driver reports them. Asking opens no CUDA context and takes no GPU memory."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from familiar.harness.errors import UserError

_FIELDS = "index,uuid,memory.total,memory.free,utilization.gpu,compute_cap"


@dataclass(frozen=True)
class Gpu:
    id: str
    """As CUDA_VISIBLE_DEVICES names it."""
    total_bytes: float | None = None
    """Unknown for a MIG slice, and where the GPU shares the host's memory."""
    free_bytes: float | None = None
    busy: bool = False
    bfloat16: bool = True


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves to this process."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
    reply = subprocess.run(query, capture_output=True, text=True, check=False)
    if reply.returncode:  # the tool is installed, but there is no device or no driver
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in reply.stdout.splitlines()]
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is None:
        return [_describe(row[1], row) for row in rows]
    gpus = []
    for name in filter(None, named.replace(" ", "").split(",")):
        if row := next((row for row in rows if name == row[0] or row[1].startswith(name)), None):
            gpus.append(_describe(name, row))
        elif name.startswith("MIG-"):
            gpus.append(Gpu(name))
        else:  # CUDA, too, stops at the first name that it does not know
            break
    return gpus


def choose_gpus(most: int | None) -> list[Gpu]:
    """The idle GPUs, those with most free memory first. Busy ones are taken only if named, and if there is no other."""
    visible = visible_gpus() if most != 0 else []
    idle = [gpu for gpu in visible if not gpu.busy]
    if visible and not idle and "CUDA_VISIBLE_DEVICES" not in os.environ:
        raise UserError(
            "Every GPU here is in use by another program. Wait, name one to share in CUDA_VISIBLE_DEVICES, "
            "or pass --gpus 0 to run on the CPU."
        )
    return sorted(idle or visible, key=lambda gpu: -(gpu.free_bytes or 0))[:most]


def _describe(name: str, row: list[str]) -> Gpu:
    total, free, utilisation, capability = (float(cell) if cell[:1].isdigit() else None for cell in row[2:])
    bfloat16 = capability is None or capability >= 8
    if total is None or free is None:
        return Gpu(name, bfloat16=bfloat16)
    busy = free < 0.75 * total or (utilisation or 0) > 50
    return Gpu(name, total * 2**20, free * 2**20, busy, bfloat16)
