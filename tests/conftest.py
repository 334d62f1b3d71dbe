from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the papers' reference data is not in ../shared")
    return folder


@pytest.fixture(scope="session")
def planted():
    """The planted study's file. Beside it are `entities.csv`, the checkpoint `planted` and `direction.safetensors`."""
    from familiar.jobs.studies.planted import prepare

    return prepare()
