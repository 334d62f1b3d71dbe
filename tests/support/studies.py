"""Running small studies in tests."""

import random
from pathlib import Path

import pandas as pd
import yaml

from familiar import jobs


def write_study(folder, **keys):
    """Write `study.yaml` into `folder`. Paths may be given as Path objects."""
    dumper = type("Dumper", (yaml.SafeDumper,), {})
    dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_str(str(path)))
    path = Path(folder, "study.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(keys, Dumper=dumper, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def run_study(folder, **keys):
    """Run a study into `folder/out`. Ask for the `cluster` fixture too, so that Ray starts only once."""
    return jobs.run(write_study(folder, **keys), Path(folder, "out"))


def write_towns(path, real=40, fabricated=20):
    """A small entity table. A longer one starts with the rows of a shorter one."""
    names = ["".join(random.Random(number).choices("aeioubdklmnrst", k=7)).title() for number in range(2000)]
    rows = [f"{name},fabricated,," for name in names[-fabricated:]]
    rows += [f"{name},real,{10 * (number + 1) ** 2},a" for number, name in enumerate(names[:real])]
    Path(path).write_text("\n".join(["entity,kind,popularity,answers", *rows]), encoding="utf-8")
    return Path(path)


def small_study(entities, model):
    """The keys of a study with a capture, a generate and a judge stage."""
    return {
        "entities": entities,
        "models": [model],
        "prompts": {"en": "Where is {entity}?"},
        "experiments": ["gradation", "behaviour"],
        "statistics": {"permutations": 19},
        "behaviour": {"per_decile": 1, "fabricated": 2, "samples": 2, "max_new_tokens": 4},
    }


def assert_same_results(folder, clean):
    """Activations differ in their last bits with the batch that they were computed in, and nothing else may."""
    names = sorted(path.name for path in Path(clean, "results").glob("*.parquet"))
    assert names and names == sorted(path.name for path in Path(folder, "results").glob("*.parquet"))
    for name in names:
        tables = (pd.read_parquet(Path(place, "results", name)) for place in (folder, clean))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-4, obj=name)
