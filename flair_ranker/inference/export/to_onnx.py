"""The ONNX export: the graph, and `predict.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers
import torch

from flair_ranker.inference.export.parts import config_of, save_tokenizer
from flair_ranker.inference.export.scripts import run_script, script
from flair_ranker.inference.heads import Head
from flair_ranker.inference.networks import PlainModel
from flair_ranker.standalone.labeller import ExportedModel
from flair_ranker.standalone.onnx_model import GRAPH_FILE

NEEDS: tuple[str, ...] = ("onnx", "onnxruntime")
REQUIREMENTS = ("numpy>=1.26,<3", "onnxruntime>=1.18,<2", "regex>=2023", "segtok>=1.5.11,<2")
_INPUTS = ["input_ids", "attention_mask"]


def write(head: Head, plain: PlainModel, folder: Path) -> ExportedModel:
    """Gives the copy, as its own script loads it."""
    save_tokenizer(plain, folder)
    config_of(head, plain).save_pretrained(folder)
    _write_graph(plain, folder / GRAPH_FILE)
    (folder / "predict.py").write_text(script("onnx_script"), encoding="utf-8")
    requirements = [*REQUIREMENTS, f"tokenizers>={tokenizers.__version__},<1"]
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements), encoding="utf-8")
    return run_script(folder / "predict.py").load(folder)


def _write_graph(plain: PlainModel, path: Path) -> None:
    by_subword = {0: "batch", 1: "subwords"}
    by_text = {0: "batch"}
    outputs = {"logits": by_subword if plain.encoding.by_word else by_text}
    if plain.encoding.windows and not plain.encoding.by_word:
        outputs["subword_logits"] = by_subword
    trial = plain.embeddings.tokenizer(["a b c d e", "a"], padding=True, return_tensors="pt")
    with _traceable(plain.embeddings.model):
        torch.onnx.export(
            plain.network,
            tuple(trial[name] for name in _INPUTS),
            str(path),
            input_names=_INPUTS,
            output_names=list(outputs),
            dynamic_axes=dict.fromkeys(_INPUTS, by_subword) | outputs,
            opset_version=17,
            dynamo=False,
        )


@contextmanager
def _traceable(transformer: Any) -> Iterator[None]:
    """Only eager attention keeps a mask that is all ones, and a trace would keep its absence."""
    attention = transformer.config._attn_implementation
    use_cache = getattr(transformer.config, "use_cache", False)
    transformer.set_attn_implementation("eager")
    transformer.config.use_cache = False
    try:
        yield
    finally:
        transformer.set_attn_implementation(attention)
        transformer.config.use_cache = use_cache
