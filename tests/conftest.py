import os
from pathlib import Path

import pytest

# Ray's workers and the command-line tests import `support` too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))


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


@pytest.fixture(scope="session")
def cluster():
    """One private Ray for all the tests that run a study in this process."""
    from familiar.harness.cluster import Resources, connect

    with connect(Resources(address=None, gpus=0)):
        yield


@pytest.fixture(scope="session")
def planted_run(planted, cluster, tmp_path_factory):
    """The outcome of one run of the whole planted study, which all end-to-end tests share. Do not change its folder."""
    from familiar import jobs

    return jobs.run(planted, tmp_path_factory.mktemp("planted") / "out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """When tests run in parallel, those that share a finished run go to one process, so that it is made once."""
    for item in items:
        shared_runs = [name for name in ("planted_run", "clean_run") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared_runs[0] if shared_runs else item.path.stem))
