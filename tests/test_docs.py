"""The manual's links lead somewhere, and it names everything that a user can pass."""

import argparse
import inspect
import re
from pathlib import Path

import pytest

from flair_ranker import ModelSelector, Predictor, load_corpus
from flair_ranker.cli.arguments import build_parser

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tutorials/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def words_of(*names):
    text = " ".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in names)
    return set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_every_method_and_option_is_documented():
    functions = [load_corpus, ModelSelector]
    for owner in (ModelSelector, Predictor):
        functions += [method for name, method in inspect.getmembers(owner, inspect.isroutine) if name[0] != "_"]
    names = set()
    for function in functions:
        if not function.__doc__.startswith("Internal"):
            names |= {function.__name__, *inspect.signature(function).parameters}
    assert names - words_of("api.md", "using-a-model.md") == {"self"}


def test_every_flag_is_documented():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    flags = {flag for parser in commands.choices.values() for flag in parser._option_string_actions}
    assert flags - words_of("command.md") == {"-h"}
