"""Loads a Flair model file without running code that the file brings.

torch's `weights_only` loader cannot read these files, because Flair writes pickle protocol 4. So the same rule is
applied here: nothing is looked up but tensors and a list of classes. Flair then builds the model from what the file
says, which could run code in further ways, so that is checked too.
"""

import gc
import pickle
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import flair.models
import torch
from flair.data import Dictionary
from transformers import dynamic_module_utils

from flair_ranker.encoders.failures import explain
from flair_ranker.errors import RankerError, RankerValueError, option

_LAYERS = "Linear Identity Sequential ModuleList Dropout LayerNorm ReLU LeakyReLU GELU SiLU ELU Tanh Sigmoid"
_PICKLED = frozenset(
    {
        "collections.OrderedDict",
        "_io.BytesIO",
        "pathlib.PosixPath",
        "pathlib.WindowsPath",
        "numpy.dtype",
        "numpy.core.multiarray.scalar",
        "numpy._core.multiarray.scalar",
        "torch._utils._rebuild_tensor_v2",
        "torch._utils._rebuild_parameter",
        "torch.torch_version.TorchVersion",
        "torch.device",
        "torch.Size",
        "flair.data.Dictionary",
        "flair_ranker.layer_mix.Mixer",
        "flair_ranker.encoders.segments.add_segment_ids",
        *(f"{getattr(torch.nn, name).__module__}.{name}" for name in _LAYERS.split()),  # Of a decoder of the user's.
    }
)
_MODELS = frozenset(
    {"SequenceTagger", "TextClassifier", "TextRegressor", "TextPairClassifier", "TextPairRegressor"}
    | {"SpanClassifier", "RelationExtractor", "MultitaskModel"}
)
_TRANSFORMERS = frozenset(
    {"TransformerEmbeddings", "TransformerWordEmbeddings", "TransformerDocumentEmbeddings"}
    | {"LayerMixWordEmbeddings", "LayerMixDocumentEmbeddings", "SegmentedDocumentEmbeddings"}
)
# Flair's other embeddings unpickle a second file, or fetch a model by its name.
_EMBEDDINGS = _TRANSFORMERS | frozenset(
    {"StackedEmbeddings", "WordEmbeddings", "NILCEmbeddings", "BytePairEmbeddings", "OneHotEmbeddings"}
    | {"HashEmbeddings", "CharacterEmbeddings", "FlairEmbeddings", "PooledFlairEmbeddings"}
    | {"DocumentPoolEmbeddings", "DocumentRNNEmbeddings", "DocumentCNNEmbeddings", "DocumentLMEmbeddings"}
)
# Flair hands any other setting on to transformers, which takes `trust_remote_code`.
_TRANSFORMER_SETTINGS = frozenset(
    {"__cls__", "name", "model", "config_state_dict", "tokenizer_data", "feature_extractor_data", "state_dict"}
    | {"is_token_embedding", "is_document_embedding", "allow_long_sentences", "force_max_length", "fine_tune"}
    | {"context_length", "context_dropout", "respect_document_boundaries", "use_context_separator"}
    | {"layers", "layer_mean", "subtoken_pooling", "cls_pooling", "needs_manual_ocr", "mix", "segments"}
)
_CODE = (type, FunctionType, BuiltinFunctionType)


class _UntrustedError(Exception):
    """Its text is what the file holds that may run code."""


class _Unpickler(pickle._Unpickler):
    """The unpickler that is written in Python, since only its steps can be checked."""

    def load_build(self: Any) -> None:
        target = self.stack[-2]
        if isinstance(target, _CODE):
            raise _UntrustedError(f"a change to {target.__name__}")
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _PICKLED:
            raise _UntrustedError(f"{module}.{name}")
        return super().find_class(module, name)


def load_model(path: Path, *, trust_remote_code: bool = False) -> Any:
    """The Flair model in a file, on `flair.device`.

    Raises:
        RankerValueError: The file is no Flair model, or holds something that may run code and is not trusted.
    """
    try:
        if trust_remote_code:
            return flair.nn.Model.load(_state(path, pickle))
        _check_archive(path)
        state = _state(path, SimpleNamespace(__name__="pickle", Unpickler=_Unpickler))
        _check_model(state)
        with _without_asking():
            return getattr(flair.models, state["__cls__"]).load(state)
    except _UntrustedError as error:
        raise RankerValueError(
            f"{str(path)!r} holds {error}, which could run any code when it is loaded. If you trust the file, pass "
            f"{option('trust_remote_code', True)}."
        ) from None
    except RankerError:
        raise
    except Exception as error:
        raise RankerValueError(f"Flair cannot load a model from {str(path)!r} ({explain(error)}).") from error


def _state(path: Path, pickle_module: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", pickle_module=pickle_module, weights_only=False)


def _check_archive(path: Path) -> None:
    """torch reads only its zip files with the unpickler alone. TorchScript, which is a program, is a zip file too."""
    with path.open("rb") as file:
        start = file.read(4)
        if not start.startswith(b"PK\x03\x04"):
            if start.startswith(b"\x80"):
                file.seek(0)
                _Unpickler(file).load()  # To name the class, if a bare pickle has one.
            raise ValueError("it is not a file that Model.save wrote")
    if "constants.pkl" in torch.PyTorchFileReader(str(path)).get_all_records():
        raise _UntrustedError("a TorchScript program")


def _check_model(state: Any) -> None:
    if type(state) is not dict or "__cls__" not in state:  # Flair would take a string for the path of another pickle.
        raise ValueError("it is not a file that Model.save wrote")
    if state["__cls__"] not in _MODELS:
        raise _UntrustedError(f"a {state['__cls__']}")
    tasks = state.get("model_states", {})
    if type(tasks) is not dict:
        raise _UntrustedError(f"its tasks in a {type(tasks).__name__}")
    for task in tasks.values():
        _check_model(task)
    for name, part in state.items():
        if name not in ("model_card", "model_states"):
            _check_part(part, may_hold_layers=name == "decoder")


def _check_part(part: Any, *, may_hold_layers: bool) -> None:
    """Embeddings are saved as dicts that name their class. Any object may hold one, at any depth."""
    waiting = [part]
    seen = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, (str, bytes, int, float, *_CODE)) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, torch.nn.Module) and not may_hold_layers:
            raise _UntrustedError(f"a {type(value).__name__} outside its decoder")
        if isinstance(value, dict) and dict.__contains__(value, "__cls__"):
            _check_settings(dict(dict.items(value)))
        waiting += gc.get_referents(value)


def _check_settings(settings: dict[str, Any]) -> None:
    kind = settings["__cls__"]
    if kind not in _EMBEDDINGS:
        raise _UntrustedError(kind)
    if kind == "CharacterEmbeddings" and not isinstance(settings.get("path_to_char_dict"), Dictionary):
        raise _UntrustedError("CharacterEmbeddings that name another file")
    if kind not in _TRANSFORMERS:
        return
    unknown = sorted(settings.keys() - _TRANSFORMER_SETTINGS)
    if unknown:
        raise _UntrustedError(f"{kind} with the setting {unknown[0]!r}")
    config = settings.get("config_state_dict")
    if not isinstance(settings.get("tokenizer_data"), BytesIO) or type(config) is not dict or not config:
        raise _UntrustedError(f"{kind} that fetch their model by name")
    if any("attn_implementation" in str(name) and re.search("/", str(value)) for name, value in config.items()):
        raise _UntrustedError(f"{kind} with an attention kernel from a hub")


@contextmanager
def _without_asking() -> Iterator[None]:
    """transformers would ask on standard input whether to run a tokenizer's own code, and a text could say yes."""
    seconds = dynamic_module_utils.TIME_OUT_REMOTE_CODE
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = seconds
