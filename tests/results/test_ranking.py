import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from flair_ranker import ModelSelector, RankerError, Ranking
from flair_ranker.results.records import Failure
from tests import tiny

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "ranking-v1.json"


@pytest.fixture
def ranking():
    return Ranking.load(VERSION_1)


def test_a_saved_ranking_loads_equal(bert, tmp_path):
    ranking = ModelSelector(tiny.corpus("span_tagging")).rank([bert, tmp_path / "é"], layer_aggregator="bestlayer")
    ranking.save(tmp_path / "new" / "ranking.json")
    assert Ranking.load(tmp_path / "new" / "ranking.json") == ranking
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["ranking.json"]


def test_format_version_1_opens_whole(ranking):
    stored = json.loads(VERSION_1.read_text())
    for entry, written in zip(ranking, stored["entries"], strict=True):
        layers = {int(layer): score for layer, score in written["layer_scores"].items()}
        written |= {"layer_scores": layers, "notes": tuple(written["notes"]), "interval": tuple(written["interval"])}
        assert {name: getattr(entry, name) for name in written} == written
    stored["data"] |= {name: tuple(stored["data"][name]) for name in ("detected", "warnings", "tasks")}
    assert {name: getattr(ranking.data, name) for name in stored["data"]} == stored["data"]
    assert [{"model": f.model, "reason": f.reason} for f in ranking.failures] == stored["failures"] != []
    assert list(map(asdict, ranking.baselines)) == stored["baselines"] != []
    assert (list(ranking.tied), list(ranking.warnings)) == (stored["tied"], stored["warnings"])
    for name in ("estimator", "strategy", "layer_aggregator", "precision", "device", "versions"):
        assert getattr(ranking, name) == stored[name]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "not valid JSON"),
        (lambda text: "[1]", "not a saved ranking"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"score"', '"points"'), "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(change, message, tmp_path):
    (tmp_path / "r.json").write_text(change(VERSION_1.read_text()))
    with pytest.raises(RankerError, match=message):
        Ranking.load(tmp_path / "r.json")


def test_bad_paths_are_named(ranking, tmp_path):
    with pytest.raises(RankerError, match=r"Cannot read.*absent"):
        Ranking.load(tmp_path / "absent")
    with pytest.raises(RankerError, match="Cannot save"):
        ranking.save(tmp_path)


def test_the_table_shows_each_entry_in_order(ranking):
    header, _, *rows = str(ranking).splitlines()[1:]
    assert header.split() == ["Rank", "Model", "Score", "95%", "Span", "F1", "Best", "layer", "Parameters", "Seconds"]
    for rank, entry in enumerate(ranking):
        size, seconds = f"{entry.parameters:,}", f"{entry.seconds:.1f}"
        assert rows[rank].split() == [
            str(rank + 1),
            entry.model,
            f"{entry.score:.4f}",
            f"+/-{(entry.interval[1] - entry.interval[0]) / 2:.4f}",
            f"{entry.measure:.3f}",
            str(entry.best_layer),
            size,
            seconds,
        ]
    assert ranking.failures[0].reason in str(ranking)


def test_users_text_stays_text_in_a_terminal_and_a_notebook(ranking):
    text = "<script>\x1b[2J\n"
    hostile = replace(
        ranking,
        entries=(replace(ranking.best, model=text, notes=(text,)),),
        failures=(Failure(model=text, reason=text),),
        tied=(),
        warnings=(text,),
        data=replace(ranking.data, label_type=text, warnings=(text,)),
    )
    assert "\x1b" not in str(hostile)
    assert "<script>" not in hostile._repr_html_()
    assert str(hostile).count(r"<script>\x1b[2J\n") == hostile._repr_html_().count("&lt;script&gt;") == 8


def test_to_pandas_has_a_row_for_each_entry(ranking):
    frame = ranking.to_pandas()
    assert frame[["rank", "model", "score", "best_layer"]].values.tolist() == [
        [rank, entry.model, entry.score, entry.best_layer] for rank, entry in enumerate(ranking, start=1)
    ]
