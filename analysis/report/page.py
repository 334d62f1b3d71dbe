"""The page around the sections. It has no script and loads nothing."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2


@cache
def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(
    title: str, sections: Iterable[Mapping[str, Any]], facts: Mapping[str, str], problems: Iterable[str]
) -> str:
    """`sections` come from `render_section`, `facts` describe the run, and `problems` say what is incomplete."""
    page = templates().get_template("page.html")
    return page.render(title=title, sections=list(sections), facts=facts, problems=list(problems))
