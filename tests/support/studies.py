"""Running small studies in tests."""

from pathlib import Path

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
