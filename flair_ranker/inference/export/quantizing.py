"""Quantises an ONNX export, with as many layers in int8 as leave the model its answers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper

from flair_ranker.errors import RankerValueError, counted, option
from flair_ranker.inference.base_head import BaseHead
from flair_ranker.inference.export.agreement import Reference
from flair_ranker.inference.export.check_texts import built_in_texts, users_texts
from flair_ranker.inference.export.int8_graph import Layer, Rounding, layers_of, quantized
from flair_ranker.inference.export.parts import add_settings
from flair_ranker.log import log
from flair_ranker.results.records import Quantization
from flair_ranker.standalone.onnx_model import GRAPH_FILE, open_export, open_session
from flair_ranker.standalone.subwords import SubwordModel

_WEIGHTS_FILE = "model.onnx.data"
_LARGEST_GRAPH = 2_000_000_000  # In bytes. Protobuf holds 2 GiB.
_FLOAT32_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # Of the layers. They are tried in this order.
_FITTED_TEXTS = 40
_SENSITIVITY_TEXTS = 32


def quantize_export(folder: Path, head: BaseHead, model_file: Path | None) -> tuple[Quantization, float]:
    """Replace the float32 graph in a draft.

    Args:
        folder: An ONNX export that gives the model's answers.
        head: The task that was exported.
        model_file: Its base path may have held-out texts.

    Returns:
        The result of the check, and the largest difference between the logits in it.

    Raises:
        RankerValueError: The check fails even with three quarters of the layers in float32.
    """
    add_settings(folder, quantized=True)
    texts = users_texts(model_file, head) or built_in_texts(head)
    exported = open_export(folder)
    reference = Reference(head, texts, exported.subword_model)
    log.info(f"Quantising, with a check on {counted(reference.size, 'text')}")
    # Built-in texts, so that the export holds nothing of the user's.
    fitted = [item.words for text, _ in built_in_texts(head)[:_FITTED_TEXTS] for item in head.read(text)]
    fitted_ids = list(map(exported.subword_model.first_window, fitted))
    del exported
    model = _taken_out(folder)
    layers = layers_of(model)
    roundings = _roundings(folder, model, layers, fitted_ids)

    def with_int8(chosen: Sequence[Layer]) -> SubwordModel:
        _save(quantized(model, chosen, roundings), folder)
        return open_export(folder).subword_model

    in_float32: Sequence[Layer] = ()
    comparison = reference.compare(with_int8(layers))
    if comparison.shortfall is not None:
        log.info(f"In int8, {comparison.shortfall}. Looking for the layers that must stay in float32")
        errors = [reference.error(with_int8([layer]), _SENSITIVITY_TEXTS) for layer in layers]
        by_error = [layers[number] for number in np.argsort(errors)[::-1]]
        for kept in sorted({max(int(share * len(layers)), 1) for share in _FLOAT32_SHARES}):
            in_float32 = by_error[:kept]
            comparison = reference.compare(with_int8(by_error[kept:]))
            if comparison.shortfall is None:
                break
    if comparison.shortfall is not None:
        raise RankerValueError(
            f"This model does not bear int8, so nothing is written. With {len(in_float32)} of its {len(layers)} layers "
            f"in float32, {comparison.shortfall}. Leave out {option('quantize')}."
        )
    quantization = Quantization(
        texts=reference.size,
        held_out=reference.metric is not None,
        agreement=comparison.agreement,
        metric=reference.metric,
        score=comparison.score,
        float32_score=reference.score,
        layers=len(layers),
        float32_layers=tuple(layer.name for layer in in_float32),
    )
    return quantization, comparison.difference


def _taken_out(folder: Path) -> onnx.ModelProto:
    """The graph with its weights. A large model has those in files of their own, which are removed."""
    model = onnx.load(folder / GRAPH_FILE, load_external_data=False)
    tensors = [*model.graph.initializer, *(attribute.t for node in model.graph.node for attribute in node.attribute)]
    external = filter(external_data_helper.uses_external_data, tensors)
    names = {external_data_helper.ExternalDataInfo(tensor).location for tensor in external}
    onnx.load_external_data_for_model(model, str(folder))
    for name in names:
        (folder / name).unlink()
    return model


def _save(model: onnx.ModelProto, folder: Path) -> None:
    (folder / _WEIGHTS_FILE).unlink(missing_ok=True)  # onnx would append to it.
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_GRAPH
    onnx.save(model, str(folder / GRAPH_FILE), save_as_external_data=is_large, location=_WEIGHTS_FILE)


def _roundings(
    folder: Path, model: onnx.ModelProto, layers: Sequence[Layer], fitted_ids: Sequence[list[int]]
) -> dict[str, Rounding]:
    """By the input of each layer, fitted to the values that the float32 model gives it for these subwords."""
    by_input = {layer.input: layer for layer in layers if layer.input is not None}
    probe = quantized(model, [], {})
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, by_input))
    _save(probe, folder)
    del probe
    session = open_session(folder / GRAPH_FILE)
    values: dict[str, list[np.ndarray]] = {name: [] for name in by_input}
    for ids in fitted_ids:  # One at a time, so that no padding counts.
        feed = {"input_ids": np.array([ids], dtype=np.int64), "attention_mask": np.ones((1, len(ids)), dtype=np.int64)}
        for name, output in zip(by_input, session.run(list(by_input), feed), strict=True):
            values[name].append(output.reshape(-1, output.shape[-1]))
    return {name: Rounding.fitted(layer, np.vstack(values[name])) for name, layer in by_input.items()}
