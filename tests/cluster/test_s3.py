"""A run folder on S3-compatible storage. The server is SeaweedFS: `weed` must be on PATH."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import quote

import pandas as pd
import pytest
from pyarrow import fs

from familiar import jobs
from familiar.harness.errors import Incomplete, UserError
from familiar.harness.store import Folder
from familiar.jobs.execute import execute
from familiar.jobs.manifest import Manifest
from support.hosts import wait_for
from support.studies import assert_same_results, small_study, write_study, write_towns

SECRET_TAIL = "5d1c0e7b93a4"
KEY, SECRET = "tester", f"dummy/{SECRET_TAIL}"


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize(
    "uri",
    [
        f"s3://{KEY}:{SECRET}@runs/first?region=here",
        f"s3://{KEY}:12/{SECRET_TAIL}@runs/first?region=here",
        f"s3://{KEY}:{SECRET_TAIL}@runs/my first?region=here",
        f"s3://{KEY}:{SECRET_TAIL}@runs/first?regoin=here",
        f"s4://{KEY}:{SECRET_TAIL}@runs/first",
        f"s4://runs/first?signature={SECRET_TAIL}",
    ],
)
def test_a_mistyped_uri_is_refused_without_its_secret(uri):
    with pytest.raises(UserError, match="Cannot open the run folder") as caught:
        Folder(uri)
    assert SECRET_TAIL not in str(caught.value) and caught.value.__cause__ is None


def test_storage_that_goes_away_ends_the_run_with_a_message(tmp_path):
    folder = Folder(tmp_path)
    folder.local, folder.write = False, mock.Mock(side_effect=OSError("AWS Error NETWORK_CONNECTION"))
    manifest = Manifest(jobs.load_study("quickstart"), {}, pd.DataFrame())
    with pytest.raises(Incomplete, match=r"Reading or writing .* failed \(AWS Error NETWORK_CONNECTION\)"):
        execute(folder, manifest)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture
def s3(tmp_path):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    data, config = tmp_path / "objects", tmp_path / "s3.json"
    data.mkdir()
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    config.write_text(json.dumps({"identities": [user]}))
    names = [f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-dir={data}", f"-s3.config={config}", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"127.0.0.1:{ports['s3.port']}"

    def uri(name, secret=SECRET):
        options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
        return f"s3://{KEY}:{quote(secret, safe='')}@runs/{name}?{options}"

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    with (tmp_path / "weed.log").open("w") as log, subprocess.Popen(command, stderr=log, cwd=data) as server:
        try:
            wait_for(listens, "SeaweedFS", 120)
            fs.FileSystem.from_uri(uri("") + "&allow_bucket_creation=true")[0].create_dir("runs")
            yield SimpleNamespace(uri=uri, server=server)
        finally:
            server.kill()


@pytest.mark.slow
def test_a_killed_run_resumes_from_s3_and_its_secret_is_written_nowhere(s3, tmp_path, cluster):
    from support.models import save_tiny_model

    study = write_study(tmp_path, **small_study(write_towns(tmp_path / "towns.csv"), save_tiny_model(tmp_path / "m")))
    uri, log = s3.uri("first"), tmp_path / "familiar.log"
    folder = Folder(uri)
    with tempfile.TemporaryDirectory() as ray_logs, log.open("w") as stream:

        def start(*words):
            command = [sys.executable, "-m", "familiar.jobs", *words, "--cpus", "1"]
            return subprocess.Popen(command, env=os.environ | {"RAY_TMPDIR": ray_logs}, stdout=stream, stderr=stream)

        run = start("run", study, "--out", uri)
        wait_for(lambda: folder.sizes("store/capture", recursive=True) or run.poll() is not None, "the first shard")
        run.kill()
        assert run.wait() == -signal.SIGKILL, log.read_text()
        done = {row.stage: row.done for row in jobs.status(uri).stages}
        assert start("report", uri).wait() == 1
        assert "`familiar run STUDY --out URI`, with the same URI, does only the rest" in log.read_text()
        assert start("run", study, "--out", uri).wait() == 0, log.read_text()

        fs.copy_files(folder.root, str(tmp_path / "copy"), source_filesystem=folder.filesystem)
        files = [log, *(file for root in (ray_logs, tmp_path / "copy") for file in Path(root).rglob("*"))]
        assert any(file.name == "gcs_server.out" for file in files)
        assert not [file for file in files if file.is_file() and SECRET_TAIL.encode() in file.read_bytes()]

    stages = folder.read_json("run.json")["stages"]
    assert stages["capture"]["cached"] == done["capture"] > 0
    assert stages["capture"]["computed"] == 60 - done["capture"]
    assert stages["generate"]["computed"] == 24 - done["generate"]
    jobs.run(study, tmp_path / "clean")
    assert_same_results(tmp_path / "copy", tmp_path / "clean")


@pytest.mark.slow
def test_a_wrong_secret_and_a_server_that_is_gone_get_one_message(s3):
    with pytest.raises(UserError, match=r"Cannot open the run folder s3://runs/first: .*ACCESS_DENIED") as caught:
        jobs.status(s3.uri("first", secret=f"wrong{SECRET_TAIL}"))
    assert SECRET_TAIL not in str(caught.value)
    s3.server.kill()
    s3.server.wait()
    with pytest.raises(UserError, match=r"Cannot open the run folder s3://runs/first: .*NETWORK_CONNECTION"):
        jobs.status(s3.uri("first"))
