"""What users stored with a release must open whole in every later one.

`format-1.zip` holds a run folder and a gate bundle as release 0.1.0 wrote them, for a tiny random model, less the
analyses and figures that any release makes anew. `gate-format-2.zip` holds the gate that 0.2.0 exported from that run.
Never make either again: add another for a new format.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from familiar import jobs
from familiar.harness.gate.bundle import Bundle


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_a_run_folder_gives_its_results_again_without_its_model_or_files(stored, cluster):
    before = {name: pd.read_parquet(stored / f"run/results/{name}.parquet") for name in ("answers", "verdicts")}
    outcome = jobs.report(stored / "run")
    assert outcome.problems == []
    for stage in ("capture", "generate", "trace", "judge", "derive"):
        assert outcome.stages[stage]["cached"] > 0 == outcome.stages[stage]["computed"], stage
    for name, table in before.items():
        pd.testing.assert_frame_equal(outcome.tables[name][table.columns], table)
    assert {"gradation", "steering", "gating"} <= outcome.tables.keys()
    assert jobs.load_activations(stored / "run", "tiny", 4).values.shape == (60, 32)


@pytest.mark.parametrize(("archive", "version"), [("format-1.zip", 1), ("gate-format-2.zip", 2)])
def test_a_gate_bundle_opens(tmp_path, archive, version):
    shutil.unpack_archive(Path(__file__).with_name(archive), tmp_path)
    bundle = Bundle.load(tmp_path / "gate")
    assert bundle.format == version
    assert bundle.card.prompts(["Oslo"], ["entities"])[0].text == "Where is Oslo?"
    assert bundle.guarantee.rows == 14 and 0 < bundle.guarantee.guaranteed_error <= 0.99
