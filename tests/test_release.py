"""What a program could use in the last release is still there.

The fixture has a line for each name, argument, option value, result field, flag and JSON key. To pin a new release,
write the lines of `surface` to a new fixture, and keep the old ones.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
from pathlib import Path

import pytest

from flair_ranker import ModelSelector, RankerError, load_corpus
from flair_ranker.cli.arguments import build_parser
from flair_ranker.cli.main import main
from tests import tiny

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("public-*.txt"))
PROTOCOLS = {"__getitem__", "__iter__", "__len__", "_repr_html_"}


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name}({'**' if parameter.kind is parameter.VAR_KEYWORD else parameter.name})"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name}({parameter.name}) is argument {position}"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}) is optional"


def members(name, thing):
    """Those that this package defines, and the fields of every record that can be reached from it."""
    own = {member for kind in type(thing).__mro__ if "flair_ranker" in kind.__module__ for member in vars(kind)}
    for member in sorted(own | vars(thing).keys()):
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        yield f"{name}.{member}"
        value = getattr(thing, member)
        value = value[0] if isinstance(value, tuple) and value else value
        if inspect.isroutine(value) and member not in PROTOCOLS:
            yield from arguments(f"{name}.{member}", value)
        elif dataclasses.is_dataclass(value):
            yield from members(f"{name}.{member}", value)


def exports():
    for module in map(importlib.import_module, ("flair_ranker", "flair_ranker.estimators", "flair_ranker.demo")):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            if name in ("ModelSelector", "load_corpus", "KNN", "support_tickets"):
                yield from arguments(name, getattr(module, name))
            if name in ("KNN", "HScore", "LogME", "Probe"):
                yield from members(name, getattr(module, name)())


def values(name, call):
    """The error for a wrong value lists the right ones."""
    with pytest.raises(RankerError) as caught:
        call("?")
    return [f"{name}={value}" for value in re.findall(r"'[\w+]+'", str(caught.value).partition("; got")[0])]


def flags():
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield from (f"{command} {flag} {choice}".strip() for choice in ["", *(action.choices or ())])
                if not action.required:
                    yield f"{command} {flag} is optional"


def keys(name, value):
    for key, inner in value.items() if isinstance(value, dict) else ():
        if key.isidentifier():
            yield f"{name}.{key}"
            yield from keys(f"{name}.{key}", inner[0] if isinstance(inner, list) and inner else inner)


def surface(models, folder):
    yield from (*exports(), *flags())
    tiny.graded_corpus(60).to_csv(data := folder / "data.csv")
    corpus, models = load_corpus(data), [*models, str(folder / "absent")]
    selector = ModelSelector(corpus)
    ranking, analysis = selector.rank(models), selector.analyze_layers(models[0])
    result = selector.fine_tune(folder / "model", ranking, top_k=2, max_epochs=1)
    for name, thing in {"corpus": corpus, "selector": selector, "result": result, "analysis": analysis}.items():
        yield from (line for line in members(name, thing) if line != "corpus.name")

    for option in ("estimator", "layer_aggregator", "precision", "strategy", "backend"):
        yield from values(option, lambda value, option=option: selector.rank(models, **{option: value}))
    for option in ("task", "format"):
        yield from values(option, lambda value, option=option: load_corpus(data, **{option: value}))
    for option in ("top_layer", "frozen"):
        yield from values(option, lambda value, option=option: selector.build_model(ranking, **{option: value}))
    for name, thing in {"ranking": ranking, "result": result, "analysis": analysis}.items():
        yield from values(f"{name}.plot kind", thing.plot)

    for command, *rest in (
        ["inspect", data],
        ["rank", data, "--models", *models],
        ["train", data, "--models", *models, "--top-k", 2, "--max-epochs", 1, "--base-path", folder / "command"],
        ["layers", data, "--model", models[0]],
        ["cache", "list"],
        ["cache", "clear"],
    ):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main([command, *map(str, rest), "--json"]) == 0
        yield from keys(f"{command} --json ", json.loads(output.getvalue()))


def test_nothing_that_was_released_has_gone(graded, tmp_path):
    released = {line for release in RELEASES for line in release.read_text().splitlines()}
    assert len(released) > 500
    assert sorted(released - set(surface(graded[:2], tmp_path))) == []
