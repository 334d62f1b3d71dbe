import numpy as np
import pandas as pd
import pytest

from familiar.analysis.frames import stack
from familiar.analysis.gradation import grade_domain, section, summarise_model
from familiar.analysis.method import Method
from support.captures import entity_table, exposure, planted_columns, stored

METHOD = Method(permutations=39)


def results(folder, entities, signal):
    tables = stack("domain", {"cities": grade_domain(stored(folder, planted_columns(signal)), entities, 4, METHOD)})
    scores = pd.concat([tables["scores"], tables["gradation_baseline_scores"]])
    tables |= summarise_model(scores, tables["gradation_layers"], METHOD)
    tables["gradation"] = tables["gradation"].assign(selection="held_out")
    tables["gradation_models"] = tables["gradation_models"].assign(family="tiny", size=0.1)
    return stack("prompt", {"main": tables})


def test_a_rise_that_spelling_matches_is_not_credited_to_the_model(tmp_path):
    entities = entity_table()
    entities["entity"] += [" ski" * int(8 * share) for share in exposure(entities)]
    first, second = section(stack("model", {"m": results(tmp_path, entities, 5 * exposure(entities))})).findings
    assert "rises with popularity, but not clearly more than spelling alone does" in first
    assert "at layer 2, tells popular from fabricated names above chance" in second


def test_a_table_too_small_for_a_probe_gets_words_and_no_figure(tmp_path):
    report = section(stack("model", {"m": results(tmp_path, entity_table(3, 1), np.zeros(4))}))
    assert "too few to train on" in report.findings[0]
    assert not report.files


@pytest.mark.slow
def test_many_models_share_one_finding_and_get_a_figure_for_each_readout(tmp_path):
    entities = entity_table()
    models = {f"m{k}": results(tmp_path, entities, 10 * (k > 1) * exposure(entities)) for k in range(5)}
    report = section(stack("model", models))
    assert "in 3 of 5 models, and clearly more than spelling alone does in 3" in report.findings[0]
    assert {"figures/gradation-deciles-dispersion.pdf", "figures/gradation-size.pdf"} < set(report.files)
