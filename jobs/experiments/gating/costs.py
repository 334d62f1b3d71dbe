"""What each gate took for one query, as measured in the run."""

from collections.abc import Mapping

import pandas as pd

from familiar.harness.store import Records
from familiar.jobs.experiments.base import Detector, Tables


def cost_tables(detectors: Mapping[str, Detector], queries: int) -> Tables:
    """Times differ from run to run, so they stand apart, in `gating_seconds`."""
    counts, times = [], []
    for gate, detector in detectors.items():
        read = sum(map(_tokens_read, detector.reads))
        generated = sum(len(answer) for records in detector.reads for answer in _optional(records, "tokens"))
        seconds = sum(sum(records.column("seconds")) for records in detector.reads)
        counts.append([gate, queries, float(read), generated / queries, float(detector.judge_calls)])
        times.append([gate, queries, seconds / queries, float(detector.judge_seconds)])
    return {
        "gating_cost": pd.DataFrame(counts, columns=["gate", "n", "tokens_read", "tokens_generated", "judge_calls"]),
        "gating_seconds": pd.DataFrame(times, columns=["gate", "n", "model_seconds", "judge_seconds"]),
    }


def _tokens_read(records: Records) -> float:
    """The mean and not the sum, because the samples of one prompt read it once."""
    return float(sum(records.column("n_tokens")) + sum(_optional(records, "answer_tokens"))) / len(records)


def _optional(records: Records, column: str) -> list:
    try:
        return records.column(column)
    except KeyError:  # another kind of record
        return []
