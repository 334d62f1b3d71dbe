"""cluster.yaml's node types under Ray's real autoscalers, with a provider that starts nodes as local processes."""

import pandas as pd
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

from support.hosts import PROJECT, Site, drive

pytestmark = pytest.mark.hosts

HEAD = "f" * 51 + "00000"  # the provider expects this id, and its own name for the head's type


def simulated_cloud():
    config = prepare_config(yaml.safe_load((PROJECT / "cluster.yaml").read_text()))
    kinds = config["available_node_types"]
    kinds["ray.head.default"] = kinds.pop("head")
    for kind in kinds.values():
        kind.update(node_config={}, resources=kind["resources"] | {"CPU": 1, "object_store_memory": 10**8})
    # By its class, because Ray's wheel lacks the defaults file that `type: fake_multinode` reads.
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    }
    provider |= {"use_node_id_as_ip": True, "head_node_id": HEAD, "launch_multiple": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    config = {key: [] if key.endswith(("_commands", "_files")) else value for key, value in config.items()}
    changes = {"provider": provider, "head_node_type": "ray.head.default", "idle_timeout_minutes": 0.25}
    return config | changes | {"file_mounts": {}, "auth": {}}


@pytest.mark.parametrize("version", [1, 2])
def test_a_cluster_grows_from_no_gpu_for_a_run_and_shrinks_back(tmp_path, version):
    with Site(tmp_path) as site:
        host = site.laptop
        (host.home / "cloud.yaml").write_text(yaml.dump(simulated_cloud()))
        host.export(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, RAY_AUTH_TOKEN="0" * 64, RAY_enable_autoscaler_v2=version - 1)
        host.run(
            f"RAY_FAKE_CLUSTER=1 AUTOSCALER_UPDATE_INTERVAL_S=1 RAY_CLOUD_INSTANCE_ID={HEAD} "
            "ray start --head --num-cpus=1 --include-dashboard=false --autoscaling-config=~/cloud.yaml"
        )
        assert ("autoscaler/v2/monitor.py" in host.run("ps axww")) == (version == 2)
        seen = drive(host, "scale", "out")
    assert (seen["before"], seen["dtype"], seen["after"]) == ([0], "bfloat16", [0])
    rows = pd.DataFrame(seen["rows"])
    assert rows["model"].value_counts().to_dict() == {"narrow": 1600, "wide": 32}
    assert set(zip(rows["model"], rows["gpus"].str.count(r"\d+"), strict=True)) == {("narrow", 1), ("wide", 4)}
    assert rows.query("model == 'narrow'")["pid"].nunique() > 1
    (reason,) = seen["halts"]
    assert reason.startswith("too wide") and " 5 GPU" in reason
