"""The built-in studies, and a commented one to start from."""

import importlib
import os
from pathlib import Path

from familiar.harness.errors import UserError

_HERE = Path(__file__).parent
_PREPARED = ("planted", "paper")  # these need a model or a dataset first, which their module's `prepare` provides
NAMES = ("quickstart", *_PREPARED)


class DatasetUnavailable(UserError):
    """`stand_in` is the same study on a table of the dataset's shape. It lets `plan` count items, and is never run."""

    def __init__(self, message: str, stand_in: Path) -> None:
        super().__init__(message)
        self.stand_in = stand_in


def built_in(name: str) -> Path:
    if name in _PREPARED:
        path: Path = importlib.import_module(f"{__name__}.{name}").prepare()
        return path
    if name not in NAMES:
        from familiar.harness.settings import nearest

        raise UserError(f"There is no study file {name}, and no built-in study of that name. {nearest(name, NAMES)}")
    return _HERE / f"{name}.yaml"


def init(folder: str | os.PathLike[str] = ".") -> Path:
    """Write `study.yaml` and an example `cities.csv` into `folder`, replacing nothing. Returns the study's path."""
    study = Path(folder).expanduser()
    study = study if study.suffix in (".yaml", ".yml") else study / "study.yaml"
    if study.exists():
        raise UserError(f"{study} exists already. Name another folder or file.")
    try:
        study.parent.mkdir(parents=True, exist_ok=True)
        study.write_bytes((_HERE / "starter.yaml").read_bytes())
        if not (table := study.with_name("cities.csv")).exists():
            table.write_bytes((_HERE / "cities.csv").read_bytes())
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return study
