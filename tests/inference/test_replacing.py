"""Writing never costs the user a file."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from flair.trainers.plugins import TrainerPlugin

from flair_ranker import ModelSelector, Predictor, RankerError
from flair_ranker.disk import move, replacing
from flair_ranker.inference.export import to_onnx
from flair_ranker.inference.heads import Head
from tests import tiny
from tests.data.formats.reading import write


@pytest.fixture(scope="module")
def predictor(saved):
    return Predictor.load(saved("text_classification"))


@pytest.fixture
def texts(tmp_path):
    return write(tmp_path / "input", {"new.txt": "".join(f"a great day number {n}\n" for n in range(3000))})


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "report.html"])
def test_a_links_target_is_replaced_and_keeps_its_mode(name, predictor, texts, tmp_path):
    target = write(tmp_path / "elsewhere", {name: "earlier"})
    target.chmod(0o600)
    (tmp_path / name).symlink_to(target)
    if name == "report.html":
        predictor.evaluate(tiny.corpus("text_classification"), report=tmp_path / name)
    else:
        predictor.predict_file(texts, tmp_path / name)
    assert ((tmp_path / name).is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o600)
    assert (target.stat().st_size > 100, os.listdir(target.parent)) == (True, [name])


def test_a_moved_file_goes_through_a_link_and_takes_the_mode(tmp_path):
    write(tmp_path, {"new": "new", "old": "old"})
    (tmp_path / "old").chmod(0o640)
    (tmp_path / "link").symlink_to("old")
    move(tmp_path / "new", tmp_path / "link")
    assert contents(tmp_path) == {Path("old"): b"new", Path("link"): b"new"}
    assert stat.S_IMODE((tmp_path / "old").stat().st_mode) == 0o640


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing(tmp_path / "pipe") as draft:
        assert draft.is_fifo()
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    ("given", "output"),
    [
        ("data", "data/train.csv"),
        ("data", "data/a_dev.csv"),
        ("data", "link.csv"),
        ("data/a_dev.csv", "hard-link.csv"),
        ("data/a_dev.csv", "data/train.csv"),
        ("classes", "classes/good.txt"),
    ],
)
def test_the_output_may_not_be_the_users_data(given, output, saved, run, tmp_path):
    rows = "text,label\na great day,good\na poor day,bad\n"
    write(tmp_path, dict.fromkeys(["data/train.csv", "data/a_dev.csv", "data/a_test.csv"], rows))
    write(tmp_path, dict.fromkeys(["classes/good.txt", "classes/bad.txt"], "a day in rome\nit was so very quiet\n"))
    (tmp_path / "link.csv").symlink_to("data/a_dev.csv")
    (tmp_path / "hard-link.csv").hardlink_to(tmp_path / "data/a_dev.csv")
    before = contents(tmp_path)
    code, _, err = run("predict", saved("span_tagging"), tmp_path / given, "--output", tmp_path / output)
    assert (code, "Give another file" in err, contents(tmp_path)) == (2, True, before)


def test_the_output_may_not_be_what_the_model_was_trained_on_but_may_be_an_earlier_output(bert, texts, tmp_path):
    tiny.graded_corpus(20).to_csv(tmp_path / "tickets.csv")
    ModelSelector(tmp_path / "tickets.csv").fine_tune(tmp_path / "model", bert, max_epochs=1)
    predictor = Predictor.load(tmp_path / "model")
    with pytest.raises(RankerError, match="holds training or test data"):
        predictor.predict_file(texts, tmp_path / "tickets.csv")
    assert [predictor.predict_file(texts, tmp_path / "test.csv").rows for _ in range(2)] == [3000, 3000]


@pytest.mark.parametrize(("failing_rename", "is_linked"), [(None, False), (0, True), (3, False), (9, False), (9, True)])
def test_a_failed_export_leaves_the_earlier_one(failing_rename, is_linked, predictor, tmp_path, monkeypatch):
    folder = tmp_path / "real" / "export"
    predictor.export(folder)
    (tmp_path / "link").symlink_to(folder)
    before, renames, rename = contents(tmp_path / "real"), iter(range(99)), Path.replace

    def fail(*arguments):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    if failing_rename is None:
        monkeypatch.setattr(to_onnx, "_write_graph", fail)
    else:
        monkeypatch.setattr(
            Path, "replace", lambda *paths: (fail if next(renames) == failing_rename else rename)(*paths)
        )
    with pytest.raises(RankerError, match="cross-device"):
        predictor.export(tmp_path / "link" if is_linked else folder)
    assert contents(tmp_path / "real") == before


def test_an_export_goes_through_a_link_onto_another_file_system(predictor, tmp_path):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (tmp_path / "link").symlink_to(other)
        predictor.export(tmp_path / "link", to="onnx")
        written = predictor.export(tmp_path / "link", to="transformers")
        assert (sorted(os.listdir(other)), (tmp_path / "link").is_symlink()) == (list(written.files), True)
        assert len({path.stat().st_mode for path in Path(other).rglob("*") if path.is_file()}) == 1


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx", "onnx", "transformers"])
def test_a_full_disk_is_named_and_leaves_nothing(name, predictor, texts, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    call = predictor.predict_file if "." in name else lambda _, folder: predictor.export(folder, to=name)
    before = contents(tmp_path)
    with pytest.raises(RankerError, match=f"Cannot write .*{name}.*File too large"), files_of_at_most(20_000):
        call(texts, tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_sigterm_is_named_and_leaves_the_earlier_output(name, predictor, texts, run, tmp_path, monkeypatch):
    write(tmp_path, {name: "earlier", "temporary/keep": ""})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(Head, "predict", lambda *arguments: signal.raise_signal(signal.SIGTERM))
    before = contents(tmp_path)
    code, _, err = run("predict", predictor.path, texts, "--output", tmp_path / name)
    assert (code, "SIGTERM" in err, contents(tmp_path)) == (143, True, before)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_sigterm_in_a_python_program_leaves_no_draft(tmp_path):
    code = "import pathlib, signal; from flair_ranker.disk import replacing\n"
    code += "with replacing(pathlib.Path('a')) as draft: draft.write_text('x'); signal.raise_signal(signal.SIGTERM)"
    assert (subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode, os.listdir(tmp_path)) == (143, [])


class CtrlC(TrainerPlugin):
    @TrainerPlugin.hook
    def before_training_epoch(self, epoch):
        if epoch == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("keeps_best", [False, True])
def test_an_interrupted_runs_model_says_so_wherever_it_is_used(keeps_best, bert, texts, run, tmp_path):
    options = {"plugins": [CtrlC()], "use_final_model_for_eval": not keeps_best}
    tiny.selector("text_classification").fine_tune(tmp_path / "model", bert, max_epochs=3, **options)
    tiny.graded_corpus(20).to_csv(tmp_path / "data.csv")
    with pytest.warns(UserWarning, match="interrupted"):
        Predictor.load(tmp_path / "model")
    with pytest.warns(UserWarning, match="interrupted"):
        Predictor.load(shutil.copy(tmp_path / "model" / "final-model.pt", tmp_path / "copy.pt"))
    assert "interrupted" in run("predict", tmp_path / "model", texts, "--quiet")[2]
    for call in (["evaluate", tmp_path / "data.csv"], ["export", tmp_path / "export", "--to", "onnx"]):
        assert "interrupted" in json.loads(run(call[0], tmp_path / "model", *call[1:], "--json")[1])["warnings"][0]
    assert "interrupted" in (tmp_path / "export" / "README.md").read_text()


def test_a_base_path_with_only_a_checkpoint_is_explained(tmp_path):
    (tmp_path / "unfinished-run").mkdir()
    with pytest.raises(RankerError, match="was interrupted or is still going"):
        Predictor.load(tmp_path)
