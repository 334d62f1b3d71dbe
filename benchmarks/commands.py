"""The commands, timed from the outside.

    python benchmarks/commands.py scale [--entities 1 1440 50000]
    python benchmarks/commands.py overhead [STUDY]

`scale` runs tables of invented names through a tiny random model, so that everything around the engine shows: the
time of each command, and the peak memory of the model's worker. `overhead` runs a study afresh on one worker and sets
its wall time beside the engine's own, which every stored record carries. The default is a paper-sized steering sweep.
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
SWEEP = Path(__file__).with_name("sweep.yaml")
QUESTION = "Who is {entity}?"
LONG_QUESTION = "{entity}: " + "The river runs past the old mill and on to the sea. " * 20 + QUESTION
"""It starts with the name, so that its prompts share nothing but the chat template."""
LONG_ENTITIES = 120


def timed(*words: object, program: object = FAMILIAR) -> tuple[float, float]:
    """Seconds, and the largest model worker in MiB."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen([program, *map(str, words)], stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            if status := process.wait(0.5):
                raise SystemExit(f"{program} {words[0]} ended with status {status}")
            return time.monotonic() - began, peak / 2**20
        with contextlib.suppress(psutil.Error):
            for child in process.children(recursive=True):
                if " ".join(child.cmdline()).startswith("ray::Worker"):
                    memory = child.memory_info()
                    peak = max(peak, memory.rss - memory.shared)


def timed_python(code: str) -> float:
    """Seconds for a fresh interpreter to import `jobs` and run `code`."""
    return timed("-c", f"from familiar import jobs; {code}", program=sys.executable)[0]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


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

    model = save_tiny_model(folder / "tiny", max_position_embeddings=2048)
    cases = {f"{count:,}": (count, QUESTION) for count in counts}
    cases[f"{LONG_ENTITIES}, with prompts of {len(LONG_QUESTION):,} characters"] = LONG_ENTITIES, LONG_QUESTION
    print_header("Entities", "First run", "Worker's peak", "Run again", "`plan`", "`status`", "`report`", "Activations")
    for number, (title, (count, question)) in enumerate(cases.items()):
        out, graded = folder / str(number), count >= 6  # gradation needs a fabricated name, and the sixth is the first
        keys = {"models": model, "prompts": question, "experiments": "gradation" if graded else "behaviour"}
        study = write_study(folder, entities=write_names(folder / f"{number}.csv", count), **keys)
        first, peak = timed("run", study, "--out", out)
        commands = ("run", study, "--out", out), ("plan", study, "--out", out), ("status", out), ("report", out)
        later = [f"{timed(*words)[0]:.1f} s" for words in commands]
        loading = f"{timed_python(f'jobs.load_activations({str(out)!r}, {model.name!r}, 2)'):.1f} s" if graded else ""
        print_row(title, f"{first:.0f} s", f"{peak:.0f} MiB", *later, loading)

    print_header("What", "Time")
    others = {
        "`familiar --help`": timed("--help")[0],
        "`familiar init`": timed("init", folder / "new")[0],
        "`familiar fetch`, with nothing to download": timed("fetch", study)[0],
        "`familiar plan`, on a new folder": timed("plan", study, "--out", folder / "unused")[0],
        "`import familiar.jobs`": timed_python("pass"),
        "`jobs.load_study`": timed_python(f"jobs.load_study({str(study)!r})"),
    }
    for what, seconds in others.items():
        print_row(what, f"{seconds:.2f} s")


def overhead(study: str, folder: Path) -> None:
    began = time.time()
    wall, _ = timed("run", study, "--out", folder, "--workers", 1)
    shards = sorted(
        (path for stage in MODEL_STAGES for path in (folder / "store" / stage).rglob("*.parquet")),
        key=lambda path: path.name,
    )
    seconds = [sum(pq.read_table(path, columns=["seconds"])["seconds"].to_pylist()) for path in shards]
    first, last = (int(path.name[:20]) / 1e9 - began for path in (shards[0], shards[-1]))  # named for when written
    engine = sum(seconds)
    stages = json.loads((folder / "run.json").read_text())["stages"]
    print(", ".join(f"{stage}: {tally['computed']:,} items" for stage, tally in stages.items()))
    print_header("Part of the command", "Seconds", "Share of the engine's time")
    parts = {
        "The engine's passes": engine,
        "Before the first pass: imports, Ray's start and loading the model": first - seconds[0],
        "Between passes: Ray, the store and fitting directions": last - first - sum(seconds[1:]),
        "After the last pass: analysis, the report and Ray's stop": wall - last,
        "All but the engine": wall - engine,
    }
    for part, spent in parts.items():
        print_row(part, f"{spent:.1f}", f"{spent / engine:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["scale", "overhead"])
    parser.add_argument("study", nargs="?", default=SWEEP)
    parser.add_argument("--entities", type=int, nargs="+", default=[1, 1440, 50_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "scale":
            scale(options.entities, Path(folder))
        else:
            overhead(options.study, Path(folder))


if __name__ == "__main__":
    main()
