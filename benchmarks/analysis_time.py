"""The analysis of one model of the main paper's size (41 layers × 5,120 wide, 1,440 entities), in every experiment.

    python benchmarks/analysis_time.py DIR --cpus 2

The first call fills DIR (3 GB) with synthetic model records, analyses them in this process and prints each function's
CPU time. Every call then discards the analysis, times `familiar report` doing it on Ray, and times a repeat.
"""

import argparse
import shutil
import time
from pathlib import Path

from synthetic import Size, analyse

from familiar import jobs

PAPER_SIZE = Size(entities=1440, domains=4, blocks=40, width=5120)
EXPERIMENTS = ["gradation", "transfer", "steering", "behaviour", "gating", "latents", "magnitude"]


def fill(folder: Path, experiments: list[str]) -> None:
    import torch

    torch.set_num_threads(1)
    _, seconds = analyse(folder, PAPER_SIZE, experiments)
    for name, spent in seconds.most_common():
        print(f"{spent:7.1f} CPU-s  {name.removeprefix('familiar.')}")
    print(f"{seconds.total():7.1f} CPU-s  in all")


def time_report(out: Path, cpus: int, label: str) -> None:
    start = time.perf_counter()
    outcome = jobs.report(out, resources=jobs.Resources(gpus=0, cpus=cpus))
    tasks = sum(outcome.stages[stage]["computed"] for stage in ("derive", "analyse"))
    print(f"{label}: {time.perf_counter() - start:.1f} s, {tasks} tasks computed", *outcome.problems)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpus", type=int, default=2, help="0 stops after the CPU times.")
    parser.add_argument("--experiments", nargs="+", default=EXPERIMENTS)
    parser.add_argument("--keep-derived", action="store_true", help="Do not fit directions and train SAEs again.")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if not (folder / "out" / "manifest.json").exists():
        fill(folder, options.experiments)
    elif not (folder / "synthetic").is_dir():
        raise SystemExit(f"{folder} was not made by this benchmark.")
    if options.cpus:
        for stage in ("analyse",) if options.keep_derived else ("analyse", "derive"):
            shutil.rmtree(folder / "out" / "store" / stage, ignore_errors=True)
        time_report(folder / "out", options.cpus, f"Analysis on {options.cpus} cores")
        time_report(folder / "out", options.cpus, "Again, unchanged")


if __name__ == "__main__":
    main()
