import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from familiar.analysis import report
from familiar.analysis.report import Section, render_page, render_section, tables

HOSTILE = r'_<script>alert("x")</script> --> $\frac{$ & {{ 7 * 7 }} żółć'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def hostile_section(_):
    section = Section(HOSTILE, HOSTILE)
    for add in (section.finding, section.heading, section.text, section.note):
        add(HOSTILE)
    section.table(pd.DataFrame({"name": [HOSTILE]}), HOSTILE, {"name": HOSTILE})
    with section.figure(f"../{HOSTILE}", HOSTILE, 2, xlabel=HOSTILE, sharex=False, sharey=False) as (left, right):
        report.band(left, [1, 100], [1, 2], [0, 1], [2, 3], label=HOSTILE)
        left.set_xscale("log")
        report.heat_map(right, [[0.9, np.nan]], ["$a$"], ["b", "c"])
    return section


@pytest.fixture(scope="module")
def rendered():
    return render_section(hostile_section, {})


def test_users_text_stays_text_and_the_page_loads_nothing(rendered):
    page = Page(render_page(HOSTILE, [rendered], {HOSTILE: HOSTILE}, [HOSTILE]))
    assert "script" not in page.tags
    assert page.texts.count(HOSTILE) == 16
    assert all(address.startswith(("#", "data:", "figures/")) for address in page.addresses)
    assert "These results are incomplete." in page.texts
    assert "incomplete" not in render_page("Title", [rendered], {}, [])


def test_a_figure_draws_dollars_and_underscores_as_they_are(rendered):
    svg = base64.b64decode(re.search(r"base64,([^\"]+)", rendered["html"])[1]).decode()
    assert not [node for node in ElementTree.fromstring(svg).iter() if node.tag.endswith("script")]
    drawn = re.findall(r"<!-- (.*?) -->", svg)  # matplotlib notes each text beside its outlines
    assert sum("żółć" in text for text in drawn) == 3  # two axis labels and the legend
    assert {"$a$", "100", "n/a"} <= set(drawn)


def test_a_figure_is_also_a_pdf_with_a_safe_name_and_the_same_bytes_under_any_style(rendered):
    (name,) = set(rendered) - {"title", "findings", "html"}
    assert re.fullmatch(r"figures/\w[\w.-]*\.pdf", name)
    assert rendered[name].startswith(b"%PDF")
    assert b"Type3" not in rendered[name]
    with mpl.rc_context({"lines.linewidth": 9, "axes.facecolor": "red"}):
        assert render_section(hostile_section, {}) == rendered


def test_a_table_joins_intervals_and_never_prints_a_gap_as_zero():
    frame = pd.DataFrame(
        {
            "rho": [-0.001, -0.5, np.nan],
            "rho_low": [-0.1, np.nan, np.nan],
            "rho_high": [0.1, np.nan, np.nan],
            "n": pd.array([1440, None, 0], dtype="Int64"),
            "p_value": [1e-9, 0.00126, np.nan],
            "robust": pd.array([True, False, None], dtype="boolean"),
        }
    )
    assert {column.header: column.cells for column in tables.printed(frame, None, 2)} == {
        "ρ": ["0.00 [−0.10, 0.10]", "−0.50", "n/a"],
        "n": ["1,440", "n/a", "0"],
        "p value": ["< 0.0001", "0.0013", "n/a"],
        "robust": ["yes", "no", "n/a"],
    }


def test_a_long_table_is_folded_and_says_where_it_is_cut():
    section = Section("Title")
    section.table(pd.DataFrame({"row": range(1000)}), "Rows")
    html = render_section(lambda _: section, {})["html"]
    assert "<details" in html
    assert "The first 400 of 1000 rows" in html


def test_colours_do_not_depend_on_order():
    assert report.colours(["b", "a", "b"]) == report.colours(["a", "b"])
    assert len(set(report.colours(map(str, range(14))).values())) == 14


def test_lists_in_words():
    assert [report.listing("abcd"[:n], most=3) for n in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b and 2 more",
    ]


def test_the_page_needs_no_matplotlib():
    code = "import sys, familiar.analysis.report as r; r.render_page('t', [], {}, []); print(*sys.modules)"
    assert "matplotlib" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
