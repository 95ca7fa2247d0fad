import json
import os
import stat

import numpy as np
import pytest
import torch
import transformers as hf
from flair.data import DataPair, Sentence
from flair.nn import Model
from tokenizers import Tokenizer

from flair_ranker.standalone.network import Network

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime is in the export extra")
TASKS = ["span_tagging", "text_classification", "pair_classification", "multi_label_classification", "text_regression"]
TEXT, FIRST = "anna saw great rome", "the a"


def flairs_logits(folder, task):
    model, kept = Model.load(folder / "final-model.pt"), []
    (model.linear if "tagging" in task else model.decoder).register_forward_hook(lambda *call: kept.append(call[2][0]))
    model.predict(DataPair(Sentence(FIRST), Sentence(TEXT)) if "pair" in task else Sentence(TEXT))
    return kept[0].numpy()


@pytest.mark.parametrize(
    ("task", "family", "options"),
    [
        *((task, "bert", {}) for task in TASKS),
        ("pair_regression", "roberta", {}),
        ("pair_classification", "bert", {"segment_ids": True}),
        ("text_classification", "bert", {"frozen": "trainable_mix"}),
        ("text_classification", "gpt2", {"embeddings_options": (("cls_pooling", "cls"),)}),
        ("text_classification", "modernbert", {}),
        ("span_tagging", "llama", {}),
        ("span_tagging", "t5", {"model_options": (("reproject_embeddings", True),)}),
    ],
)
def test_onnxruntime_gives_flairs_logits(task, family, options, saved, run, tmp_path):
    model = saved(task, family, max_epochs=1, **options)
    code, _, err = run("export", model, tmp_path / "out", "--to", "onnx")
    assert code == 0, err
    encoded = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json")).encode(
        *[FIRST.split()] * ("pair" in task), TEXT.split(), is_pretokenized=True
    )
    inputs = {"input_ids": [encoded.ids], "attention_mask": [encoded.attention_mask]}
    logits = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run(None, inputs)[0][0]
    if "tagging" in task:
        logits = [logits[slice(*encoded.word_to_tokens(word))].mean(axis=0) for word in range(4)]
    np.testing.assert_allclose(logits, flairs_logits(model, task), rtol=1e-3, atol=1e-3)
    assert len(json.loads((tmp_path / "out/config.json").read_text())["id2label"]) == np.shape(logits)[-1]


@pytest.mark.parametrize("task", TASKS)
def test_the_transformers_layout_gives_flairs_logits(task, saved, run, tmp_path):
    model = saved(task, "bert", max_epochs=1)
    for _ in range(2):  # An earlier export is replaced.
        code, _, err = run("export", model, tmp_path, "--to", "transformers")
        assert code == 0, err
    if "tagging" in task:
        tagger, tokenizer = (
            hf.AutoModelForTokenClassification.from_pretrained(tmp_path),
            hf.AutoTokenizer.from_pretrained(tmp_path),
        )
        logits = tagger(**tokenizer(TEXT, return_tensors="pt")).logits[0, 1:-1].detach()
        assert "B-PER" in tagger.config.label2id
    else:
        library = pytest.importorskip("sentence_transformers")
        logits = library.SentenceTransformer(str(tmp_path)).encode(f"{FIRST} [SEP] " * ("pair" in task) + TEXT)
    np.testing.assert_allclose(logits, flairs_logits(model, task), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("task", "to", "options", "reason"),
    [
        ("span_tagging", "onnx", {"model_options": (("use_crf", True),)}, "its CRF"),
        ("span_tagging", "transformers", {"embeddings_options": (("use_context", 4),)}, "sentences around"),
        ("relation_extraction", "onnx", {}, "spans that the caller marks"),
        ("text_classification", "transformers", {"frozen": -2}, "--to onnx can"),
    ],
)
def test_what_a_format_cannot_express_is_refused(task, to, options, reason, saved, run, tmp_path):
    code, _, err = run("export", saved(task, max_epochs=1, **options), tmp_path / "out", "--to", to)
    assert (code, reason in err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_copy_that_differs_from_flair_is_not_written(saved, run, tmp_path, monkeypatch):
    def wrong_when_traced(*inputs):
        (logits,) = forward(*inputs)
        return (-logits if torch.jit.is_tracing() else logits,)

    forward = Network.forward
    monkeypatch.setattr(Network, "forward", wrong_when_traced)
    code, _, err = run("export", saved("text_classification"), tmp_path / "out", "--to", "onnx")
    assert (code, "differ from Flair's" in err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize(
    ("task", "to", "options"),
    [
        ("span_tagging", "onnx", {}),
        ("span_tagging", "transformers", {}),
        ("pair_classification", "transformers", {"segment_ids": True}),
    ],
)
def test_others_can_read_an_export(task, to, options, saved, run, tmp_path):
    model = saved(task, "bert", max_epochs=1, **options)
    umask = os.umask(0o022)
    try:
        code, _, err = run("export", model, tmp_path / "out", "--to", to)
    finally:
        os.umask(umask)
    assert code == 0, err
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_a_folder_of_the_users_is_refused(saved, run):
    model = saved("text_classification")
    assert "which no export wrote" in run("export", model, model, "--to", "onnx")[2]
