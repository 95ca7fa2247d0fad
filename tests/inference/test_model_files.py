"""A model file runs no code, holds nothing of its training texts, and opens whichever release saved it."""

import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pandas
import pytest
import torch
import xxhash
from flair.embeddings import CharacterEmbeddings, OneHotEmbeddings, StackedEmbeddings
from flair.file_utils import load_torch_state

from flair_ranker import ModelSelector, Predictor, RankerError
from tests import tiny
from tests.data.formats.reading import write

FIXTURES = Path(__file__).parents[1] / "fixtures"


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def with_tokenizer_code(embeddings, marker):
    changed = io.BytesIO()
    with zipfile.ZipFile(embeddings["tokenizer_data"]) as old, zipfile.ZipFile(changed, "w") as new:
        settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
        new.writestr("tokenizer.json", old.read("tokenizer.json"))
        new.writestr("tokenizer_config.json", json.dumps(settings))
        new.writestr("own.py", f"import os; os.mkdir({str(marker)!r})")
    return embeddings | {"tokenizer_data": changed}


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("in the card", "mkdir"),
        ("bare pickle", "mkdir"),
        ("torch's old format", "not a file that Model.save wrote"),
        ("a second file as a task", "not a file that Model.save wrote"),
        ("a second file as a dictionary", "CharacterEmbeddings"),
        ("embeddings that unpickle", "FastTextEmbeddings"),
        ("embeddings in a layer", "Sequential outside its decoder"),
        ("remote code", "'trust_remote_code'"),
        ("a model by name", "fetch their model by name"),
        ("a tokenizer's code", "code"),
    ],
)
def test_a_model_file_runs_no_code(kind, named, saved, run, tmp_path, monkeypatch):
    marker, path, second = tmp_path / "ran", tmp_path / "model.pt", tmp_path / "second.pt"
    state = load_torch_state(str(saved("span_tagging") / "final-model.pt"))
    embeddings = state["embeddings"]
    second.write_bytes(pickle.dumps(MakesAFolder(marker)))
    characters = {"__cls__": "CharacterEmbeddings", "path_to_char_dict": str(second)}
    stack = {"__cls__": "StackedEmbeddings", "embeddings": [{"__cls__": "FastTextEmbeddings"}]}
    layer = torch.nn.Sequential()
    layer._modules["0"] = characters
    changes = {
        "embeddings in a layer": {"embeddings": stack | {"embeddings": layer}},
        "a second file as a task": {"__cls__": "MultitaskModel", "model_states": {"a": str(second)}},
        "a second file as a dictionary": {"embeddings": characters},
        "embeddings that unpickle": {"embeddings": stack},
        "remote code": {"embeddings": embeddings | {"trust_remote_code": True}},
        "a model by name": {"embeddings": embeddings | {"config_state_dict": None}},
        "a tokenizer's code": {"embeddings": with_tokenizer_code(embeddings, marker)},
    }
    state |= changes.get(kind, {"model_card": {"note": MakesAFolder(marker)}})
    torch.save(state, path, pickle_protocol=4, _use_new_zipfile_serialization=kind != "torch's old format")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n" * 9))
    data = write(tmp_path, {"a.conll": "rome B-LOC\n"})
    for command, *rest in (["predict"], ["evaluate", data], ["export", tmp_path / "out", "--to", "onnx"]):
        code, _, err = run(command, second if kind == "bare pickle" else path, *rest)
        assert (code, named in err, marker.exists()) == (2, True, False)


def test_a_model_file_changes_no_class(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"\x80\x02cpathlib\nPosixPath\nN}Vmarker\nK\x01s\x86b.")
    with pytest.raises(RankerError, match="a change to PosixPath"):
        Predictor.load(tmp_path / "model.pt")
    assert not hasattr(Path(), "marker")


@pytest.mark.parametrize("task", ["span_tagging", "text_classification"])
def test_an_export_passes_on_no_reference_to_code(task, saved, tmp_path):
    state = load_torch_state(str(saved(task) / "final-model.pt"))
    embeddings = state.get("embeddings") or state["document_embeddings"]
    embeddings["config_state_dict"]["auto_map"] = {"AutoConfig": "stranger--code.Config"}
    torch.save(state, tmp_path / "model.pt", pickle_protocol=4)
    Predictor.load(tmp_path / "model.pt").export(tmp_path / "out", to="transformers")
    assert {"stranger" in file.read_text() for file in (tmp_path / "out").rglob("config.json")} == {False}


def test_torchscript_is_refused(tmp_path):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), tmp_path / "model.pt")
    with pytest.raises(RankerError, match="a TorchScript program"):
        Predictor.load(tmp_path / "model.pt")


class KeepsTheTexts:
    """A sampler, which Flair would save in the model card."""

    def set_dataset(self, dataset):
        self.texts = [point.text for point in dataset]

    def __iter__(self):
        return iter(range(len(self)))

    def __len__(self):
        return len(self.texts)


class OwnDecoder(torch.nn.Linear):
    pass


def test_a_class_of_the_users_own_is_named_and_loads_when_it_is_trusted(bert, run, tmp_path):
    options = {"model_options": {"decoder": OwnDecoder(tiny.WIDTH, 2)}, "max_epochs": 1}
    result = tiny.selector("text_classification").fine_tune(tmp_path / "model", bert, **options)
    arguments = ["predict", tmp_path / "model", write(tmp_path, {"a.txt": "a great day\n"})]
    assert all(part in run(*arguments)[2] for part in ("OwnDecoder", "--trust-remote-code"))
    row = json.loads(run(*arguments, "--trust-remote-code")[1])
    assert row["prediction"] == result.predictor.predict("a great day")[0].value


@pytest.mark.parametrize("task", ["span_tagging", "text_classification"])
def test_flairs_other_embeddings_load_without_trust(task, tmp_path):
    corpus = tiny.corpus(task)
    words = OneHotEmbeddings.from_corpus(corpus, embedding_length=8, min_freq=1)
    stack = StackedEmbeddings([words, CharacterEmbeddings(words.vocab_dictionary)])
    result = ModelSelector(corpus).fine_tune(tmp_path, stack, max_epochs=2)
    assert Predictor.load(tmp_path).evaluate(corpus).score == result.test_score
    assert result.test_score == pytest.approx(result.model.evaluate(corpus.test, "y").main_score)


def test_a_decoder_of_torchs_layers_loads_without_trust(bert, tmp_path):
    decoder = torch.nn.Sequential(torch.nn.Linear(tiny.WIDTH, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    options = {"model_options": {"decoder": decoder}, "max_epochs": 1}
    result = tiny.selector("text_classification").fine_tune(tmp_path, bert, **options)
    assert Predictor.load(tmp_path).predict("a great day") == result.predictor.predict("a great day")


@pytest.mark.parametrize("task", ["span_tagging", "classification"])
def test_a_model_and_its_exports_hold_no_trace_of_the_texts(task, bert, tmp_path):
    texts = [f"zyxpin {n} of Qwertzia Vex" for n in range(4700, 4730)]
    labels = [json.dumps([[15, 23, "A"], [15, 27, "B"], [0, 3, "A"]])] * 30 if "span" in task else ["a", "b"] * 15
    rows = pandas.DataFrame({"text": texts, "label": labels}).to_csv(index=False)
    selector = ModelSelector(write(tmp_path, {"a.csv": f"Secret title\n{rows}"}))
    sampler = {"sampler": KeepsTheTexts()}
    result = selector.fine_tune(tmp_path / "model", selector.rank([bert]), max_epochs=1, **sampler)
    exports = [result.predictor.export(tmp_path / to, to=to).folder for to in ("onnx", "transformers")]
    files = [result.path, *(path for folder in exports for path in folder.rglob("*") if path.is_file())]
    hashed = xxhash.xxh32_intdigest(b"zyxpin4700ofqwertziavex\0")
    assert not any(word in path.read_bytes() for path in files for word in (b"zyx", b"Qwertzia", b"Secret"))
    assert str(hashed) not in str(result.model.model_card)
    assert str(hashed) in (tmp_path / "model" / ".training-data.json").read_text()
    assert "Secret title" in (tmp_path / "model" / "ranking.json").read_text()

    assert "trained on about 100%" in str(Predictor.load(tmp_path / "model").evaluate(tmp_path / "a.csv"))
    shared = shutil.copy(result.path, tmp_path / "shared.pt")
    assert "trained on about" not in str(Predictor.load(shared).evaluate(tmp_path / "a.csv"))


def test_a_tagger_with_version_1_of_the_card_answers_as_its_release_did():
    rows = list(map(json.loads, (FIXTURES / "offsets-tagger-v1.jsonl").read_text(encoding="utf-8").splitlines()))
    predictor = Predictor.load(FIXTURES / "offsets-tagger-v1.pt")
    for row, prediction in zip(rows, predictor.predict([row["text"] for row in rows]), strict=True):
        assert prediction.value == [
            span | {"confidence": pytest.approx(span["confidence"], abs=2e-4)} for span in row["prediction"]
        ]
    assert "trained on about 100%" in str(predictor.evaluate(tiny.corpus("span_tagging"), split="train"))


@pytest.mark.parametrize("name", ["model-v1.pt", "mix-v1.pt", "segments-v1.pt", "offsets-tagger-v1.pt"])
def test_every_released_model_opens_predicts_and_exports(name, tmp_path):
    predictor = Predictor.load(FIXTURES / name)
    text = ("a day", "anna bob saw rome") if name.startswith("segments") else "anna bob saw rome"
    assert predictor.predict([text])[0].value
    assert "predict.py" in predictor.export(tmp_path).files


def test_the_stored_formats_of_this_release_open():
    predictor = Predictor.load(FIXTURES / "base-path-with-card-v2")
    assert [span.text for span in predictor.predict("anna bob saw a rome-based")[0].value][:2] == ["anna bob", "rome"]
    assert "trained on about 100%" in str(predictor.evaluate(tiny.corpus("span_tagging"), split="train"))


def test_a_card_of_a_later_release_is_refused(tmp_path):
    state = load_torch_state(str(FIXTURES / "model-v1.pt"))
    state["model_card"]["flair_ranker"]["version"] = 99
    torch.save(state, tmp_path / "model.pt", pickle_protocol=4)
    with pytest.raises(RankerError, match=r"version 99\. Upgrade"):
        Predictor.load(tmp_path / "model.pt")
