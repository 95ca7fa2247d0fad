import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flair_ranker import ModelSelector, Predictor, RankerError
from flair_ranker.standalone.lines import in_parts
from tests import tiny

onnx = pytest.importorskip("onnx", reason="onnx is in the export extra")
onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime is in the export extra")

from flair_ranker.inference.export import agreement, int8_graph, quantizing  # noqa: E402
from flair_ranker.inference.export.scripts import run_script  # noqa: E402

TEXTS = ["a great day", "anna saw the awful rome and went to a quiet oslo", "poor", "the lovely bob", "bob of paris"]


def trained(task, model, folder):
    selector = ModelSelector(tiny.corpus(task, train=120, held_out=20), "y", task=task)
    return selector.fine_tune(folder, model, max_epochs=4, learning_rate=5e-3, use_amp=False).predictor


@pytest.fixture(scope="module")
def predictor(bert, tmp_path_factory):
    return trained("text_classification", bert, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def exported(predictor, tmp_path_factory):
    return predictor.export(tmp_path_factory.mktemp("export"), quantize=True)


def values(predictions):
    return [prediction.value for prediction in predictions]


def product_in_int8(weights, fitted_to):
    """Gives a function that multiplies by the weights as a quantised graph does."""
    helper = onnx.helper
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name="/encoder/dense/MatMul")
    graph = helper.make_graph([node], "product", *ends, [onnx.numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (layer,) = int8_graph.layers_of(model)
    model = int8_graph.quantized(model, [layer], {"x": int8_graph.Rounding.fitted(layer, fitted_to)})
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda x: session.run(None, {"x": x})[0]


@given(arrays(np.float32, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-8, 8, width=32)))
def test_no_pair_of_weights_can_saturate_16_bits(weights):
    whole, scales = int8_graph.int8_weights(weights)
    for start in range(0, len(whole), 2):
        pair = whole[start : start + 2].astype(int)
        assert 255 * max(pair.clip(min=0).sum(axis=0).max(), -pair.clip(max=0).sum(axis=0).min()) < 2**15
    assert (np.abs(whole * scales - weights) <= 0.501 * scales).all()


def test_the_largest_inputs_and_weights_do_not_saturate():
    ones = np.ones((64, 64), np.float32)
    np.testing.assert_allclose(product_in_int8(ones, ones)(ones), 64, rtol=0.01)


@pytest.mark.parametrize("kind", ["plain", "one large channel", "one-sided"])
def test_each_token_is_rounded_finely_whatever_its_size_and_its_neighbours(kind):
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(2, 64, 64)).astype(np.float32)
    if kind == "one large channel":
        x[:, 5] *= 100
        weights[5] /= 100
    if kind == "one-sided":
        x = x.clip(min=-0.1)
    product = product_in_int8(weights, x[:32])
    x[0] = 0
    x[1] *= 1e6
    x[2] *= 1e-6
    errors = np.linalg.norm(product(x) - x @ weights, axis=1)
    assert (errors <= 0.03 * np.linalg.norm(x @ weights, axis=1)).all()
    np.testing.assert_array_equal(product(x)[3:4], product(x[3:4]))


def test_spans_agree_only_with_the_same_ends_and_type():
    def spans(*found):
        return [dict(zip(("start", "end", "label"), span, strict=True)) for span in found]

    first = [spans((0, 4, "PER"), (9, 13, "LOC")), spans((0, 2, "PER")), []]
    second = [spans((0, 4, "PER"), (9, 12, "LOC")), spans((0, 2, "LOC")), spans((0, 2, "PER"))]
    assert agreement.shared_labels(first, second) == 2 * 1 / (3 + 4)


def test_a_quantised_export_is_checked_on_the_held_out_texts(predictor, exported):
    check = exported.quantization
    assert (check.held_out, check.texts, check.layers, check.float32_layers) == (True, 38, 1 + 4 * tiny.DEPTH, ())
    assert (check.agreement, check.score, check.float32_score) == (1, 1, 1)
    assert values(run_script(exported.folder / "predict.py").predict(TEXTS)) == values(predictor.predict(TEXTS))
    graph = onnx.load(exported.folder / "model.onnx").graph
    matrices = [tensor for tensor in graph.initializer if len(tensor.dims) == 2]
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in matrices) == 1 + 6 * tiny.DEPTH
    assert not any(tensor.data_type == onnx.TensorProto.FLOAT and 32 in tensor.dims[1:] for tensor in matrices)
    assert str(check) in (exported.folder / "README.md").read_text()


def test_texts_that_the_model_was_trained_on_are_not_called_held_out_and_give_no_score(bert, tmp_path):
    selector = ModelSelector(tiny.graded_corpus(100))
    result = selector.fine_tune(tmp_path / "model", bert, folds=2, max_epochs=4, learning_rate=5e-3, use_amp=False)
    check = result.predictor.export(tmp_path / "out", quantize=True).quantization
    assert (check.held_out, check.score, check.texts, "held-out" in str(check)) == (False, None, 95, False)


def test_the_graph_alone_is_refused_with_the_fix(exported):
    with pytest.raises(RankerError, match="Give the folder that holds it"):
        Predictor.load(exported.folder / "model.onnx")


def test_a_model_outside_its_base_path_is_checked_on_built_in_texts(predictor, exported, run, tmp_path):
    model = shutil.copy(predictor.path, tmp_path)
    code, out, err = run("export", model, tmp_path / "out", "--to", "onnx", "--quantize", "--json")
    assert code == 0, err
    check = json.loads(out)["quantization"]
    assert (check["held_out"], check["score"], check["texts"], check["float32_layers"]) == (False, None, 380, [])
    # The held-out texts left no trace in the weights.
    assert (tmp_path / "out/model.onnx").read_bytes() == (exported.folder / "model.onnx").read_bytes()


def test_an_answer_does_not_depend_on_its_batch(exported):
    model = Predictor.load(exported.folder)
    assert model.predict(TEXTS) == [model.predict(text)[0] for text in TEXTS]


def spoil(monkeypatch, is_spoilt):
    """Rounding to int8 ruins these layers."""

    def quantized(model, layers, roundings):
        layers = [
            int8_graph.Layer(layer.name, layer.input, {name: -300 * w for name, w in layer.weights.items()})
            if is_spoilt(layer.name)
            else layer
            for layer in layers
        ]
        return int8_graph.quantized(model, layers, roundings)

    monkeypatch.setattr(quantizing, "quantized", quantized)


def test_a_sensitive_layer_stays_in_float32(predictor, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda name: name == "encoder.layer.1.output.dense")
    monkeypatch.setattr(quantizing, "_LARGEST_GRAPH", 0)  # The weights get a file of their own, as a huge model's do.
    done = predictor.export(tmp_path, quantize=True)
    assert (done.quantization.float32_layers, "model.onnx.data" in done.files) == (("encoder.layer.1.output.dense",), 1)
    assert values(Predictor.load(tmp_path).predict(TEXTS)) == values(predictor.predict(TEXTS))


def test_a_model_that_does_not_bear_int8_leaves_the_earlier_export(predictor, exported, monkeypatch):
    spoil(monkeypatch, lambda name: True)
    before = {path: path.read_bytes() for path in exported.folder.iterdir()}
    with pytest.raises(RankerError, match=r"does not bear int8.* 9 of its 13 layers.*Leave out quantize"):
        predictor.export(exported.folder, quantize=True)
    assert {path: path.read_bytes() for path in exported.folder.iterdir()} == before


def test_the_command_labels_a_table_with_an_export_and_runs_nothing_in_it(predictor, exported, tmp_path):
    folder = shutil.copytree(exported.folder, tmp_path / "export")
    (folder / "predict.py").write_text("raise SystemExit('the script was run')")
    pandas.DataFrame({"id": range(len(TEXTS)), "text": TEXTS}).to_csv(tmp_path / "new.csv", index=False)
    blocked = "sys.modules.update(dict.fromkeys(['torch', 'transformers', 'flair', 'scipy', 'datasets']))"
    code = f"import sys; {blocked}; from flair_ranker.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "predict", folder, tmp_path / "new.csv"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, "Text from 'text'" in done.stderr) == (0, True), done.stderr
    rows = list(map(json.loads, done.stdout.splitlines()))
    assert [row["prediction"] for row in rows] == values(predictor.predict(TEXTS))


def test_an_export_reads_the_columns_of_training_and_can_be_scored(bert, tmp_path):
    table = pandas.DataFrame({"note": ["awful and poor day"] * 50, "body": TEXTS * 10, "mood": [*"gbbgb"] * 10})
    table["body"] += [f" {number}" for number in range(50)]
    selector = ModelSelector(table, text_column="body", label_column="mood")
    predictor = selector.fine_tune(tmp_path / "model", bert, max_epochs=1, use_amp=False).predictor
    export = Predictor.load(predictor.export(tmp_path / "export").folder)
    assert export.tasks == predictor.tasks
    assert export.predict(table, min_confidence=0.5) == predictor.predict(table, min_confidence=0.5)
    assert export.evaluate(table, report=tmp_path / "report.html").scores == predictor.evaluate(table).scores


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "model.onnx").write_bytes(b"cut"), "cannot be opened"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json"),
        (lambda folder: (folder / "head.safetensors").touch(), "export for transformers"),
        (lambda folder: (folder / "config.json").write_text('{"flair_ranker": {"files": []}}'), "Export the model"),
        (lambda folder: (folder / "config.json").write_text('{"flair_ranker": {"version": 9}}'), "Upgrade"),
    ],
)
def test_an_export_that_cannot_be_run_says_why(change, message, exported, run, tmp_path):
    change(shutil.copytree(exported.folder, tmp_path / "export"))
    code, _, err = run("predict", tmp_path / "export")
    assert (code, message in err) == (2, True), err


def test_options_that_cannot_apply_are_refused(predictor, exported, tmp_path):
    for call, message in [
        (lambda: predictor.export(tmp_path, to="transformers", quantize=True), "Only an ONNX export"),
        (lambda: predictor.export(tmp_path, quantize="int4"), "True or False"),
        (lambda: Predictor.load(exported.folder, precision="bfloat16"), "Leave out precision"),
        (lambda: Predictor.load(exported.folder, device="cuda"), "Leave out device"),
        (lambda: Predictor.load(exported.folder).export(tmp_path), "an export already"),
    ]:
        with pytest.raises(RankerError, match=message):
            call()


def test_parts_grow_from_the_first_answer():
    parts = list(in_parts(range(700), lambda item: 1, 300, first=1))
    assert (list(map(len, parts)), np.concatenate(parts).tolist()) == ([1, 16, 256, 300, 127], list(range(700)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "family"),
    [
        ("span_tagging", "roberta"),
        ("token_tagging", "t5"),
        ("span_tagging", "llama"),
        ("multi_label_classification", "modernbert"),
        ("text_regression", "distilbert"),
        ("pair_classification", "deberta_v2"),
        ("pair_regression", "mpnet"),
        ("text_classification", "gpt2"),
    ],
)
def test_each_task_and_family_is_quantised_and_scored_as_evaluate_does(task, family, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "_ENOUGH_TEXTS", 0)  # No text is left out.
    predictor = trained(task, tiny_model(family), tmp_path / "model")
    (tmp_path / "model" / "dev.tsv").unlink()
    check = predictor.export(tmp_path / "export", quantize=True).quantization
    corpus = tiny.corpus(task, train=120, held_out=20)
    assert (check.held_out, check.layers > 4 * tiny.DEPTH) == (True, True)
    assert check.float32_score == pytest.approx(predictor.evaluate(corpus).score, abs=1e-4)
    assert check.score == pytest.approx(Predictor.load(tmp_path / "export").evaluate(corpus).score, abs=1e-4)
