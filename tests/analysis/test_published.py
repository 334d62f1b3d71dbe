import numpy as np
import pandas as pd
import pytest

from familiar.analysis.published import compare, section
from familiar.analysis.report import render_section
from familiar.harness.errors import UserError
from familiar.harness.settings import validate
from familiar.jobs.comparison import Publication

TABLES = {
    "steering": pd.DataFrame(
        {
            "model": ["a", "a", "a", "b"],
            "alpha": [0.0, 7.999999999, -24.0, 0.0],
            "main": [True, True, False, True],
            "rate": [0.25, 0.0, np.nan, 0.9],
            "rate_low": [0.15, 0.0, np.nan, 0.8],
            "rate_high": [0.4, 0.08, np.nan, 1.0],
            "n": [42, 42, 0, 40],
        }
    )
}


def publication(protocol=None, **changes):
    figures = {"title": "Refusals", "table": "steering", "column": "rate", "by": ["model", "alpha"]} | changes
    data = {"source": "<b>A paper</b>", "protocol": protocol, "figures": figures}
    return validate(data, Publication, origin="figures.yaml").model_dump()


def rendered(table):
    return render_section(section, {"published": table, "published_notes": pd.DataFrame({"note": ["Mind this."]})})


def test_each_figure_meets_its_own_row():
    rows = [["b", 0, 0.5], ["a", 0, 0.24, 0.14, 0.39], ["a", 8, 0], ["b", 0, 0.7, 0.95]]
    table = compare(publication(rows=rows), TABLES, "corrected")
    assert table["measured"].tolist() == [0.9, 0.25, 0.0, 0.9] and table["n"].tolist() == [40, 42, 42, 40]
    assert table["difference"].tolist() == pytest.approx([0.4, 0.01, 0, np.nan], nan_ok=True)
    assert table["inside"].tolist() == [False, True, True, pd.NA]
    page = rendered(table)
    (finding,) = page["findings"]
    assert "Of 3 published figures that this run measured again, 2 lie inside" in finding
    assert "b, alpha 0: 0.900 [0.800, 1.000] here, and 0.500 as published" in finding
    for text in ("0.240 [0.140, 0.390]", "0.700 to 0.950", "&lt;b&gt;A paper", "Mind this."):
        assert text in page["html"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"table": "gating"}, "the run has no table gating"),
        ({"column": "rat"}, "steering has no column rat"),
        ({"column": "model"}, "model holds no numbers"),
        ({"rows": [["c", 0, 0.5]]}, "no result for model c"),
        ({"rows": [["a", -24, 0.5]]}, "it could not be estimated"),
        ({"by": "model", "where": {"main": "true"}, "rows": [["a", 0.5]]}, "2 rows of steering match"),
    ],
)
def test_a_figure_without_one_counterpart_gets_words_and_no_number(changes, reason):
    table = compare(publication(**{"rows": [["a", 0, 0.5]]} | changes), TABLES, "corrected")
    assert table["missing"].tolist() == [reason] and table[["measured", "inside"]].isna().all(axis=None)
    page = rendered(table)
    assert reason in page["html"] and page["findings"] == [
        "This run has no counterpart to 1 of the 1 published figure."
    ]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"no_replication": "Other names."}, "Other names."), ({"protocol": "published"}, "is corrected")],
)
def test_what_is_no_replication_says_so_and_is_not_counted_as_agreeing(changes, reason):
    table = compare(publication(rows=[["a", 0, 0.25]], **changes), TABLES, "corrected")
    assert table["measured"].item() == 0.25 and table["inside"].isna().all()
    page = rendered(table)
    (finding,) = page["findings"]
    assert "no replication" in finding and reason in finding and "This is no replication." in page["html"]


@pytest.mark.parametrize("numbers", [[], ["high"], ["nan"], [0.9, 0.1], [0.1, 0.5, 0.9], [1, 2, 3, 4]])
def test_a_malformed_row_is_refused(numbers):
    with pytest.raises(UserError, match=r"the row \[a, 0"):
        publication(rows=[["a", 0, *numbers]])
