"""The manual's studies, commands and links. test_examples.py runs its examples."""

import re
from pathlib import Path

import pytest
import typer

from familiar.jobs import load_study
from familiar.jobs.cli import app
from familiar.jobs.study import Study
from support.docs import PAGES, ROOT, blocks, commands

STUDIES = [(page, text) for page in PAGES for text in blocks(page, "yaml") if text.startswith("# study.yaml")]
COMMANDS = [(page, words) for page in PAGES for words in commands(page)]


@pytest.mark.parametrize(("page", "text"), STUDIES, ids=[page for page, _ in STUDIES])
def test_each_study_is_valid(tmp_path, page, text):
    (tmp_path / "study.yaml").write_text(text, encoding="utf-8")
    assert load_study(tmp_path / "study.yaml").experiments


@pytest.mark.parametrize(("page", "words"), COMMANDS, ids=[f"{page} {words[0]}" for page, words in COMMANDS])
def test_each_command_parses(page, words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("familiar", list(words))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_the_readme_leads_to_every_page(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text(encoding="utf-8")):
        assert (ROOT / page).parent.joinpath(target).exists(), target
    assert page == "README.md" or f"({page})" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_study_page_names_every_key():
    text = Path(ROOT, "docs/study-file.md").read_text(encoding="utf-8")
    assert [key for key in Study.model_fields if f"`{key}`" not in text] == []
