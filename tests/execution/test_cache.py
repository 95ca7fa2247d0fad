import errno
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from flair_ranker import ModelSelector
from flair_ranker.cli.main import main
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.estimators import KNN
from flair_ranker.execution.cache import open_cache
from flair_ranker.scoring.cached import CachedScores
from flair_ranker.scoring.options import read_rank_options
from tests import tiny

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "cache-v1"


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.graded_corpus(60))


def entries(folder):
    return sorted(folder.rglob("*.json"))


@pytest.mark.parametrize("options", [{"estimator": "probe"}, {"estimator": "knn", "layer_aggregator": "bestlayer"}])
def test_a_repeat_loads_no_weights_and_is_equal(options, selector, graded, loads):
    first = selector.rank(graded[:2], **options)
    again = ModelSelector(tiny.graded_corpus(60)).rank(graded[:2], **options)
    assert (again, loads) == (first, graded[:2])
    assert [entry.cached for entry in (*first, *again)] == [False, False, True, True]
    assert "From the cache: 2 of 2" in str(again)


def test_another_model_costs_only_itself(selector, graded, loads):
    selector.rank(graded[:2])
    selector.rank(graded[:3])
    assert loads == graded[:3]


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "hscore"},
        {"estimator": KNN(5)},
        {"layer_aggregator": "lastlayer"},
        {"precision": "bfloat16"},
        {"mini_batch_size": 2},
        {"cache": False},
    ],
)
def test_another_option_misses(change, selector, bert, loads):
    options = {"estimator": "knn", "precision": "float32"}
    selector.rank(bert, **options)
    selector.rank(bert, **options | change)
    assert len(loads) == 2


@pytest.mark.parametrize("column", ["text", "label"])
def test_one_changed_cell_misses(column, bert, loads):
    corpus = tiny.graded_corpus(60)
    other = {"text": "another text", "label": "good" if corpus[7]["label"] == "bad" else "bad"}
    changed = corpus.map(lambda row, n: {column: other[column]} if n == 7 else row, with_indices=True)
    assert ModelSelector(corpus).rank(bert).best.score != ModelSelector(changed).rank(bert).best.score
    assert len(loads) == 2


def test_changed_weights_miss_even_with_the_same_size_and_date(selector, bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    before, status = selector.rank(folder).best, (folder / "model.safetensors").stat()
    model = transformers.AutoModel.from_pretrained(bert)
    model.embeddings.word_embeddings.weight.data *= 2
    model.save_pretrained(folder)
    os.utime(folder / "model.safetensors", ns=(status.st_atime_ns, status.st_mtime_ns))
    after = selector.rank(folder).best
    assert (after.cached, after.score == before.score) == (False, False)


def test_an_own_estimator_is_never_cached(selector, bert, recorder, cache_folder):
    selector.rank(bert, estimator=recorder)
    assert entries(cache_folder) == []


@pytest.mark.parametrize(
    "damage", [lambda t: "", lambda t: t[:200], lambda t: "[]", lambda t: t.replace('"score": ', '"score": 1e9, "x": ')]
)
def test_a_damaged_entry_is_computed_again(damage, selector, bert, cache_folder):
    first = selector.rank(bert, estimator="knn").best
    (path,) = entries(cache_folder)
    path.write_text(damage(path.read_text()))
    second, third = (selector.rank(bert, estimator="knn").best for _ in range(2))
    assert (second.score, second.cached, third.cached) == (first.score, False, True)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_gives_one_warning_and_a_ranking(code, selector, graded, monkeypatch, cache_folder):
    def fail(path, *args, **options):
        path.touch()
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.warns(UserWarning, match=os.strerror(code)) as caught:
        assert len(selector.rank(graded[:2])) == 2
    assert len(caught) == 1
    assert [path for path in cache_folder.rglob("*") if path.is_file()] == []


def test_the_cap_removes_what_was_used_longest_ago(selector, graded, cache_folder, monkeypatch):
    selector.rank(graded[:2], estimator="knn")
    for path in entries(cache_folder):
        os.utime(path, (1, 1))
    monkeypatch.setenv("FLAIR_RANKER_CACHE_MB", str(open_cache(True).size() * 1.2 / 1e6))
    selector.rank([graded[0], graded[2]], estimator="knn")
    assert {entry["model"] for entry in open_cache(True).entries()} == {graded[0], graded[2]}


def test_the_command_lists_and_clears_only_its_own_files(selector, bert, tmp_path, capsys):
    selector.rank(bert, estimator="knn", cache=tmp_path)
    (mine := tmp_path / "scores-v1" / "notes.json").write_text("{}")
    capsys.readouterr()
    assert main(["cache", "list", "--cache", str(tmp_path), "--json"]) == 0
    assert [entry["model"] for entry in json.loads(capsys.readouterr().out)["entries"]] == [bert]
    assert main(["cache", "clear", "--cache", str(tmp_path)]) == 0
    assert entries(tmp_path) == [mine]


@pytest.mark.parametrize("action", ["list", "clear"])
def test_the_command_does_not_call_an_unreadable_cache_empty(action, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["cache", action, "--cache", str(tmp_path / "file")]) == 1
    assert "Cannot read the cache" in capsys.readouterr().err


def test_the_command_ends_quietly_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "flair_ranker", "cache", "list"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_folder_in_the_hubs_cache_counts_by_its_content(selector, tmp_path):
    (folder := tmp_path / "models--a--b" / "snapshots" / ("a" * 40)).mkdir(parents=True)
    first, second = (selector.rank(tiny.save_model("bert", folder, seed)).best for seed in (0, 1))
    assert (first.revision, second.cached) == (None, False)


def rank_until_killed(models, batches):
    embed, left = TransformerExtractor._embed, [batches]

    def dying(self, windows, selection):
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return embed(self, windows, selection)

    TransformerExtractor._embed = dying
    ModelSelector(tiny.graded_corpus(1000)).rank(models, strategy="race", precision="float32", mini_batch_size=200)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "flair_ranker.selector"])
    return context


def start(processes, folder, *arguments):
    process = processes.Process(target=in_cache, args=(str(folder), *arguments))
    process.start()
    return process


def in_cache(folder, *arguments):
    os.environ["FLAIR_RANKER_CACHE"] = folder
    rank_until_killed(*arguments)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.parametrize(("batches", "saved"), [(1, 0), (5, 2), (13, 9)])
def test_a_killed_run_resumes_to_the_same_ranking(batches, saved, close, processes, cache_folder, monkeypatch):
    process = start(processes, cache_folder, close, batches)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    selector = ModelSelector(tiny.graded_corpus(1000))
    options = {"strategy": "race", "precision": "float32", "mini_batch_size": 200}
    embedded, embed = [], TransformerExtractor._embed
    monkeypatch.setattr(TransformerExtractor, "_embed", lambda *args: embedded.append(1) or embed(*args))
    whole, all_batches = selector.rank(close, cache=False, **options), len(embedded)
    resumed = selector.rank(close, **options)
    assert len(embedded) == 2 * all_batches - saved
    assert [(e.model, e.examples) for e in resumed] == [(e.model, e.examples) for e in whole]
    assert [e.score for e in resumed] == pytest.approx([e.score for e in whole], abs=1e-4)


@pytest.mark.skipif(os.name == "nt", reason="needs a fork server")
def test_two_processes_share_a_cache(graded, processes, cache_folder):
    both = [start(processes, cache_folder, graded, 10**6) for _ in range(2)]
    for process in both:
        process.join()
    assert [process.exitcode for process in both] == [0, 0]
    assert len(open_cache(True).entries()) == len([path for path in cache_folder.rglob("*") if path.is_file()]) >= 5


def test_a_cache_of_version_1_is_found_and_opens_whole(tmp_path):
    model = Transformer("some/model", "0" * 40, location="some/model")
    cache = shutil.copytree(VERSION_1, tmp_path / "cache")
    options = read_rank_options(estimator="knn", layer_aggregator="bestlayer", precision="float32", cache=cache)
    scored = CachedScores(tiny.selector("span_tagging")._tasks, options.on_this_machine()).get(model, 1.0)
    stored = json.loads(entries(VERSION_1)[0].read_text())["scored"]
    assert (scored.parameters, scored.tasks["y"].errors) == (stored["parameters"], stored["tasks"]["y"]["errors"])
    assert scored.tasks["y"].layer_scores[-3] == stored["tasks"]["y"]["layer_scores"]["-3"]


def test_a_score_from_other_libraries_is_computed_again(bert, monkeypatch):
    selector = tiny.selector("text_classification")
    selector.rank(bert)
    monkeypatch.setattr("flair_ranker.scoring.cached.versions", lambda: {"transformers": "99"})
    assert [selector.rank(bert).best.cached for _ in range(2)] == [False, True]
