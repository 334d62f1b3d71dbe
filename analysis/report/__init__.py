"""The report: one self-contained page with a section for each experiment. Matplotlib loads with the first figure."""

from familiar.analysis.report.drawing import (
    PAGE_WIDTH,
    band,
    colour,
    colours,
    heat_map,
    reference_line,
    whiskers,
)
from familiar.analysis.report.page import render_page
from familiar.analysis.report.section import FEW_MODELS, Section, render_section
from familiar.analysis.report.words import counted, estimate, interval, listing, number, p_number, p_value, percent

__all__ = [
    "FEW_MODELS",
    "PAGE_WIDTH",
    "Section",
    "band",
    "colour",
    "colours",
    "counted",
    "estimate",
    "heat_map",
    "interval",
    "listing",
    "number",
    "p_number",
    "p_value",
    "percent",
    "reference_line",
    "render_page",
    "render_section",
    "whiskers",
]
