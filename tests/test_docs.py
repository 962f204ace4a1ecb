"""The documentation's examples run, its links resolve, and its API page is up to date."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from slopewise.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
PYTHON_BLOCKS = {page.name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for page, text in PAGES.items()}
NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d+)?")
COMMANDS = [line for text in PAGES.values() for line in re.findall(r"^slopewise (\w+ examples/[^\[\n]*)", text, re.M)]


def parse_numbers(text):
    return [float(number) for number in NUMBER_PATTERN.findall(text)]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch, examples):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page, blocks in PYTHON_BLOCKS.items() if blocks])
def test_python_examples_run_and_case_studies_match_their_documented_output(page, capsys):
    namespace = {"__name__": "__main__"}
    exec("\n".join(PYTHON_BLOCKS[page]), namespace)
    assert hasattr(namespace["model"], "n_features_in_")
    case_study = ROOT / "docs" / "cases" / page
    if case_study in PAGES:
        expected = "".join(re.findall(r"```text\n(.*?)```", PAGES[case_study], re.DOTALL))
        actual = capsys.readouterr().out
        assert NUMBER_PATTERN.sub("", actual) == NUMBER_PATTERN.sub("", expected)
        assert parse_numbers(actual) == pytest.approx(parse_numbers(expected), rel=0.03)


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_commands_succeed(command):
    assert main(shlex.split(command)) == 0


def test_relative_links_point_to_existing_files():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_api_page_matches_the_docstrings():
    assert runpy.run_path(str(ROOT / "docs" / "build.py"))["build_api_page"]() == PAGES[ROOT / "docs" / "api.md"]
