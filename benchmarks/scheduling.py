"""A simulation of many GPUs: how much of their time the pool keeps them busy.

    python benchmarks/scheduling.py [--gpus 8 32]

The GPUs are logical and each worker sleeps a fixed time per batch, but Ray, the actors, the pool and the store are
real. Efficiency is the batches' total time over GPUs × the wall time from the first item's submission to the last
shard, so starting the actors counts against it. The exit status is 1 below 90%.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from familiar.harness.cluster import Resources, connect

TESTS = str(Path(__file__).parents[1] / "tests")
sys.path.insert(0, TESTS)
from support.engines import FakeEngine, fake_items, fake_nvidia_smi, fake_pin, run_pool  # noqa: E402

TARGET = 0.9
SHARES = (0.5, 0.3, 0.2)
"""Of the work, for three models."""


def efficiency(gpus: int, seconds: float, engine: FakeEngine) -> float:
    batches = [round(share * gpus * seconds / engine.batch_seconds) for share in SHARES]
    items = [item for n, count in enumerate(batches) for item in fake_items(fake_pin(f"m{n}"), count * engine.batch)]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PATH"] = fake_nvidia_smi(folder, [(81920, 81000, 0, 9.0)] * gpus)
        with connect(Resources(address=None)):
            began = time.time()
            planner = run_pool(folder, items, engine, seconds=10 * seconds)
            wall = time.time() - began
        if planner.tallies["capture"].counts["computed"] != len(items):
            raise SystemExit(f"Some items were not computed: {planner.halts}")
        passes = planner.records(items).frame("gpus", "began", "ended").groupby("gpus")
    share = sum(batches) * engine.batch_seconds / (gpus * wall)
    print(f"{gpus} logical GPUs, 3 models, {len(items):,} items in {wall:.0f} s: {share:.1%} efficiency")
    before, after = passes["began"].min().mean() - began, began + wall - passes["ended"].max().mean()
    between = (1 - share) * wall - before - after
    print(f"  A GPU lost {before:.1f} s before its first batch, {between:.1f} s on the way, {after:.1f} s at the end.")
    return share


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--seconds", type=float, default=240, help="the ideal length of the sweep")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [TESTS, os.environ.get("PYTHONPATH")]))
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    shares = [efficiency(gpus, options.seconds, FakeEngine(batch=16, batch_seconds=0.5)) for gpus in options.gpus]
    return int(min(shares) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
