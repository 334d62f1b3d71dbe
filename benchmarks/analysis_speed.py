"""The analysis and report of gradation, transfer and steering on tables of several sizes, with a synthetic model.

    python benchmarks/analysis_speed.py

Times are CPU-seconds on one thread. In a run they are shared among the cores, since each step is a task of its own.
Steering uses one domain, as the main paper does.
"""

import argparse
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from commands import print_header, print_row
from synthetic import Size, analyse

EXPERIMENTS = ["gradation", "transfer", "steering"]
TABLES = ["50000x4", "1440x16", "1440x4", "12x1"]


def measure(size: Size) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        sweep, seconds = analyse(Path(folder), size, EXPERIMENTS, steering={"domains": "domain 0"})
    parts = sweep.parts.values()
    spent = [sum(seconds[name] for name in seconds if f".{package}." in name) for package in (*EXPERIMENTS, "report")]
    html = sum(len(part.section["html"]) for part in parts)
    figures = sum(len(data) for part in parts for name, data in part.files.items() if name.startswith("figures/"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return [*(f"{own:.1f} s" for own in spent), f"{html / 1e6:.2f} MB", f"{figures / 1e6:.2f} MB", f"{peak:.1f} GiB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES, metavar="ENTITIESxDOMAINS")
    parser.add_argument("--blocks", type=int, default=3)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--cpus", type=int, default=2, help="How many tables to analyse side by side.")
    options = parser.parse_args()
    sizes = [Size(*map(int, table.split("x")), options.blocks, options.width) for table in options.tables]
    print_header("Entities", "Domains", *map(str.title, EXPERIMENTS), "Report", "HTML", "PDFs", "Peak memory")
    # A process for each table, so that each pays for its imports and has a peak of its own.
    with ProcessPoolExecutor(options.cpus, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size, cells in zip(sizes, pool.map(measure, sizes), strict=True):
            print_row(f"{size.entities:,}", size.domains, *cells)


if __name__ == "__main__":
    main()
