"""The commands, timed from the outside.

    python benchmarks/commands.py scale [--entities 1440 14400 144000]
    python benchmarks/commands.py overhead STUDY

`scale` runs gradation on tables of invented names with a tiny random model, so that everything around the engine
shows: the time of each command, and the peak memory of the model's worker. `overhead` runs a study afresh on one
worker and sets its wall time beside the engine's own, which every stored record carries.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from familiar.harness.items import MODEL_STAGES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.studies import write_study

FAMILIAR = Path(sys.executable).with_name("familiar")


def timed(*words: object) -> tuple[float, float]:
    """Seconds, and the largest model worker in MiB."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen([FAMILIAR, *map(str, words)], stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            if status := process.wait(1):
                raise SystemExit(f"familiar {words[0]} ended with status {status}")
            return time.monotonic() - began, peak / 2**20
        with contextlib.suppress(psutil.Error):
            for child in process.children(recursive=True):
                if " ".join(child.cmdline()).startswith("ray::Worker"):
                    memory = child.memory_info()
                    peak = max(peak, memory.rss - memory.shared)


def write_names(path: Path, count: int) -> Path:
    chance, names = random.Random(count), set()
    while len(names) < count:
        names.add("".join(chance.choice("bdgklmnprstvz") + chance.choice("aeiou") for _ in range(4)).title())
    rows = [
        f"{name},d{n // 6 % 4}," + ("fabricated," if n % 6 == 5 else f"real,{chance.randrange(1, 10**6)}")
        for n, name in enumerate(sorted(names))
    ]
    path.write_text("\n".join(["entity,domain,kind,popularity", *rows]))
    return path


def scale(counts: list[int], folder: Path) -> None:
    from support.models import save_tiny_model

    model = save_tiny_model(folder / "tiny")
    print(f"--help: {timed('--help')[0]:.2f} s\n")
    print(
        "| Entities | First run | of which capture | Worker's peak | Run again | plan | status |\n" + "|---" * 7 + "|"
    )
    for count in counts:
        entities, out = write_names(folder / f"{count}.csv", count), folder / str(count)
        study = write_study(
            folder, entities=entities, models=model, prompts="Who is {entity}?", experiments="gradation"
        )
        first, peak = timed("run", study, "--out", out)
        capture = json.loads((out / "run.json").read_text())["stages"]["capture"]["seconds"]
        later = [
            timed(*words)[0] for words in (("run", study, "--out", out), ("plan", study, "--out", out), ("status", out))
        ]
        cells = [f"{count:,}", f"{first:.0f} s", f"{capture:.0f} s", f"{peak:.0f} MiB", *(f"{s:.1f} s" for s in later)]
        print("|", " | ".join(cells), "|", flush=True)


def overhead(study: str, folder: Path) -> None:
    wall, _ = timed("run", study, "--out", folder, "--workers", 1)
    shards = sorted(
        (path for stage in MODEL_STAGES for path in (folder / "store" / stage).rglob("*.parquet")),
        key=lambda path: path.name,
    )
    seconds = [sum(pq.read_table(path, columns=["seconds"])["seconds"].to_pylist()) for path in shards]
    sweep = (int(shards[-1].name[:20]) - int(shards[0].name[:20])) / 1e9
    print(json.dumps(json.loads((folder / "run.json").read_text())["stages"]))
    print(f"The command: {wall:.1f} s, of which the engine's passes took {sum(seconds):.1f} s.")
    print(
        f"From the first shard to the last: {sweep:.1f} s, {sweep / sum(seconds[1:]) - 1:.1%} above the engine's time."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["scale", "overhead"])
    parser.add_argument("study", nargs="?", default="quickstart")
    parser.add_argument("--entities", type=int, nargs="+", default=[1440, 14_400, 144_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "scale":
            scale(options.entities, Path(folder))
        else:
            overhead(options.study, Path(folder))


if __name__ == "__main__":
    main()
