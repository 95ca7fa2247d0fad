"""Runs the `python` blocks of each tutorial. Blocks marked `py` need the reader's own files, or take long."""

import re
import shutil
from pathlib import Path

import pytest

from flair_ranker.demo import __main__ as demo

TUTORIALS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.md"))


@pytest.mark.hub
@pytest.mark.parametrize(
    "tutorial",
    [*TUTORIALS[:3], *(pytest.param(path, marks=pytest.mark.slow) for path in TUTORIALS[3:])],
    ids=lambda path: path.stem,
)
def test_the_tutorial_runs_and_ends_as_it_says(tutorial, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tutorial.parent / "data", "data")
    text = tutorial.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert capsys.readouterr().out.endswith(re.findall(r"```text\n(.*?)```", text, re.DOTALL)[-1])


def test_the_demo_shows_a_prediction_for_each_new_ticket(bert, tmp_path, capsys):
    demo.run(str(tmp_path), [bert])
    lines = capsys.readouterr().out.splitlines()[-len(demo.NEW_TICKETS) :]
    assert [re.fullmatch(r" *[a-z]+ \(\d\.\d\d\)  (.*)", line)[1] for line in lines] == demo.NEW_TICKETS
