import shutil
from types import SimpleNamespace

import pytest

from support.studies import run_study, small_study, write_towns


@pytest.fixture(scope="session")
def clean_run(cluster, tmp_path_factory):
    """A small study on a tiny model, run once without trouble. Do not change its folder; ask for `run_copy`."""
    from support.models import save_tiny_model

    folder = tmp_path_factory.mktemp("clean")
    keys = small_study(write_towns(folder / "towns.csv"), save_tiny_model(folder / "tiny"))
    outcome = run_study(folder, **keys)
    assert outcome.problems == []
    return SimpleNamespace(keys=keys, study=folder / "study.yaml", out=folder / "out", outcome=outcome)


@pytest.fixture
def run_copy(clean_run, tmp_path):
    return shutil.copytree(clean_run.out, tmp_path / "out")
