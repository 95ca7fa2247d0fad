"""Writes a trained model for use without Flair, and checks the copy against Flair's own outputs."""

import copy
import json
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flair.data import DataPair, Sentence
from flair.embeddings import TransformerEmbeddings
from safetensors.torch import save_file
from tokenizers import Tokenizer, processors
from transformers import AutoModelForTokenClassification, PreTrainedTokenizerFast

from flair_ranker.data.source import LabelLevel, Text
from flair_ranker.disk import writable_folder, write_whole
from flair_ranker.encoders.failures import explain
from flair_ranker.encoders.fixes import separator
from flair_ranker.encoders.segments import SegmentedDocumentEmbeddings
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.encoders.windows import special_ids
from flair_ranker.errors import RankerError, RankerValueError, listing, option
from flair_ranker.serving.trained import Head, heads_of

_TEXTS = (
    "Anna Smith moved to Paris in 2019, and she doesn't regret it.",
    "Great!",
    "The delivery took three weeks, the box was damaged, and nobody would answer my unusually polite call.",
)
_TOLERANCE = 1e-3  # Of the outputs' size.


@dataclass(frozen=True)
class _Parts:
    head: Head
    embeddings: Any
    linear: torch.nn.Linear
    pooling: str  # Of a text's subwords, or of a word's.
    labels: list[str]

    @property
    def is_tagger(self) -> bool:
        return self.head.task.level is LabelLevel.WORDS


def export(model: Any, folder: Path, to: str) -> dict[str, Any]:
    """Gives what was written, and the largest difference from Flair. The folder is replaced only by a checked copy."""
    parts = _parts(model, to)
    needs = ["onnx", "onnxruntime"] if to == "onnx" else [] if parts.is_tagger else ["sentence_transformers"]
    if missing := [name for name in needs if find_spec(name) is None]:
        raise RankerError(f"This export needs {listing(missing)}. Install it with: pip install 'flair-ranker[export]'")
    ours = _files_of_an_earlier_export(folder)
    expected = _flairs_outputs(parts)
    with (
        tempfile.TemporaryDirectory(dir=writable_folder(folder.parent, "folder"), prefix=".export-") as scratch,
        warnings.catch_warnings(action="ignore"),
    ):
        draft = Path(scratch)
        write = _onnx if to == "onnx" else _token_classifier if parts.is_tagger else _sentence_transformer
        try:
            outputs = write(parts, draft)
        except (RankerError, OSError):
            raise
        except Exception as error:
            kind = parts.embeddings.model.config.model_type
            raise RankerValueError(f"A {kind} model cannot be written for {to} ({explain(error)}).") from error
        difference = max(float(np.abs(own - flairs).max()) for own, flairs in zip(outputs, expected, strict=True))
        if not difference <= _TOLERANCE * max(float(np.abs(own).max()) for own in expected):
            other = f" Try {option('to', 'onnx')}." if to != "onnx" else ""
            raise RankerValueError(
                f"The copy's outputs differ from Flair's by up to {difference:.2g}, so nothing is written. In "
                f"{to}, this "
                f"architecture has other layers between its top hidden state and the head.{other}"
            )
        files = sorted(path.name for path in draft.iterdir())
        config = json.loads((draft / "config.json").read_bytes())
        about: dict[str, Any] = {"task": parts.head.task.name, "pooling": parts.pooling, "files": files}
        about |= {"splits_at_spaces": parts.head.splits_at_spaces, "splits_documents": parts.head.splits_documents}
        (draft / "config.json").write_text(json.dumps(config | {"flair_ranker": about}, indent=2), encoding="utf-8")
        folder.mkdir(exist_ok=True)
        for path in ours:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name in files:
            (draft / name).replace(folder / name)
    return about | {"folder": str(folder), "library": needs[-1] if needs else to, "difference": difference}


def _files_of_an_earlier_export(folder: Path) -> list[Path]:
    try:
        ours = json.loads((folder / "config.json").read_bytes())["flair_ranker"]["files"]
    except (OSError, ValueError, KeyError, TypeError):
        ours = []
    present = list(folder.iterdir()) if folder.is_dir() else [folder] * folder.exists()
    if others := [path.name for path in present if path.name not in ours]:
        raise RankerValueError(
            f"{str(folder)!r} holds {listing(others, most=3)}, which no export wrote. Give a new folder."
        )
    return present


def _parts(model: Any, to: str) -> _Parts:
    head, *others = heads_of(model)
    part = head.model
    embeddings = getattr(part, "document_embeddings", None) or part.embeddings
    is_tagger = head.task.level is LabelLevel.WORDS
    pooling = getattr(embeddings, "subtoken_pooling" if is_tagger else "cls_pooling", "")
    is_transformer = isinstance(embeddings, TransformerEmbeddings)
    obstacles = {
        "it has a head for each of several tasks": others,
        "its head reads spans that the caller marks": head.task.name in ("span_classification", "relation_extraction"),
        "its embeddings are not one transformer": not is_transformer,
        "its CRF decodes a whole sentence at once": getattr(part, "use_crf", False),
        "its RNN runs over words, which subword ids do not show": getattr(part, "use_rnn", False),
        "it reads the sentences around each sentence": getattr(embeddings, "context_length", 0),
        "it embeds the two texts of a pair apart": getattr(part, "embed_separately", False),
        "it joins the first and the last subword of each word": pooling == "first_last",
        "its decoder is not one linear layer": not others and type(head.task.head(part)) is not torch.nn.Linear,
        "its tokenizer has no tokenizer.json": is_transformer and not embeddings.tokenizer.is_fast,
    }
    if is_transformer and to != "onnx":
        advice = f"; {option('to', 'onnx')} can"
        obstacles |= {
            f"its head reads other layers than the top one{advice}": embeddings.layer_indexes != [-1]
            or hasattr(embeddings, "mixer"),
            f"it needs segment ids{advice}": isinstance(embeddings, SegmentedDocumentEmbeddings),
        }
    if reason := next((reason for reason, applies in obstacles.items() if applies), None):
        raise RankerValueError(f"{to} cannot express this model: {reason}.")
    linear = copy.deepcopy(head.task.head(part))
    if getattr(part, "reproject_embeddings", False):
        linear.bias.data, linear.weight.data = linear(part.embedding2nn.bias), linear.weight @ part.embedding2nn.weight
    pooling = "last" if pooling == "cls" and not embeddings.initial_cls_token else pooling
    labels = [part.label_type] if head.task.regression else part.label_dictionary.get_items()
    return _Parts(head, embeddings, linear, pooling, labels)


def _examples(parts: _Parts) -> list[Text]:
    """Short enough for one window."""
    words = [Text.of(text).words[: max(parts.embeddings.tokenizer.model_max_length // 16, 2)] for text in _TEXTS]
    is_pair = parts.head.task.level is LabelLevel.PAIR
    return [Text(own, words[number - 1] if is_pair else None) for number, own in enumerate(words)]


def _flairs_outputs(parts: _Parts) -> list[np.ndarray]:
    model, outputs = parts.head.model, []
    with parts.head.task.head(model).register_forward_hook(lambda _, inputs, output: outputs.append(output[0].numpy())):
        for text in _examples(parts):
            sentence = Sentence(list(text.words))
            model.predict(sentence if text.second is None else DataPair(sentence, Sentence(list(text.second))))
    return outputs


def _save_tokenizer(parts: _Parts, folder: Path) -> None:
    """One that joins a pair as Flair does, and cuts a text where Flair does."""
    flairs = parts.embeddings.tokenizer
    backend = Tokenizer.from_str(flairs.backend_tokenizer.to_str())
    before, after = ([f"s{number}" for number in ids] for ids in special_ids(flairs))
    between = flairs.encode([separator(parts.embeddings)], is_split_into_words=True, add_special_tokens=False)
    numbers = {*chain(*special_ids(flairs)), *between}
    backend.post_processor = processors.TemplateProcessing(
        single=[*before, "$A", *after],
        pair=[*before, "$A", *(f"s{number}" for number in between), "$B", *after],
        special_tokens=[{"id": f"s{n}", "ids": [n], "tokens": [backend.id_to_token(n)]} for n in numbers],
    )
    backend.no_padding()
    backend.enable_truncation(flairs.model_max_length)
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=flairs.model_max_length,
        model_input_names=["input_ids", "attention_mask"],
        add_prefix_space=True,
        **{name: token for name, token in flairs.special_tokens_map.items() if isinstance(token, str)},
    ).save_pretrained(folder)


def _config(parts: _Parts) -> Any:
    config = copy.deepcopy(parts.embeddings.model.config)
    config.id2label, config.output_hidden_states = dict(enumerate(parts.labels)), False
    config.label2id = {label: number for number, label in enumerate(parts.labels)}
    kinds = {
        "multi_label_classification": "multi_label_classification",
        "text_regression": "regression",
        "pair_regression": "regression",
    }
    config.problem_type = kinds.get(parts.head.task.name)
    return config


def _outputs(parts: _Parts, folder: Path, run: Callable[[dict[str, torch.Tensor]], np.ndarray]) -> list[np.ndarray]:
    """Of the written copy, in one padded batch, as its user will get them."""
    examples, tokenizer = _examples(parts), PreTrainedTokenizerFast.from_pretrained(folder)
    seconds = [list(text.second) for text in examples if text.second] or None
    encoded = tokenizer(
        [list(text.words) for text in examples], seconds, is_split_into_words=True, padding=True, return_tensors="pt"
    )
    logits = run(dict(encoded))
    if not parts.is_tagger:
        return list(logits)
    pool: Any = {"mean": partial(np.mean, axis=0), "first": itemgetter(0), "last": itemgetter(-1)}[parts.pooling]
    return [
        np.array([pool(logits[row, slice(*encoded.word_to_tokens(row, word))]) for word in range(len(text.words))])
        for row, text in enumerate(examples)
    ]


class _Graph(torch.nn.Module):
    def __init__(self, parts: _Parts) -> None:
        super().__init__()
        self.embeddings, model = parts.embeddings, parts.embeddings.model  # A mix has weights outside the model.
        self.encoder, self.linear, self._parts = (
            model.get_encoder() if model.config.is_encoder_decoder else model,
            parts.linear,
            parts,
        )

        self._is_causal = Transformer("", config=model.config).is_causal

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        embeddings, pooling = self._parts.embeddings, self._parts.pooling
        seen = attention_mask
        if self._is_causal:  # transformers builds a causal mask in a way that cannot be traced.
            places = torch.ones_like(input_ids).cumsum(dim=1)
            seen = (1 - attention_mask[:, None, None] * (places[:, None, None] <= places[:, None, :, None])) * -1e30
        hidden = self.encoder(input_ids, attention_mask=seen, output_hidden_states=True).hidden_states
        layers = [hidden[layer] for layer in embeddings.layer_indexes]
        states = torch.stack(layers).mean(dim=0) if embeddings.layer_mean else torch.cat(layers, dim=-1)
        mask = attention_mask[..., None].float()
        if self._parts.is_tagger:
            return self.linear(states)
        if pooling == "max":
            return self.linear(states.masked_fill(mask == 0, -1e30).amax(dim=1))
        counted = mask.cumsum(dim=1)
        weights = mask * {"mean": mask, "cls": counted == 1, "last": counted == counted[:, -1:]}[pooling]
        return self.linear((states * weights).sum(dim=1) / weights.sum(dim=1))


def _onnx(parts: _Parts, folder: Path) -> list[np.ndarray]:
    import onnxruntime

    _save_tokenizer(parts, folder)
    _config(parts).save_pretrained(folder)
    model = parts.embeddings.model
    model.config.use_cache = False
    model.set_attn_implementation("eager")  # The others leave out a mask that is all ones, and tracing would keep that.
    names, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "subwords"}
    trial = parts.embeddings.tokenizer(["a b c d e", "a"], padding=True, return_tensors="pt")
    torch.onnx.export(
        _Graph(parts).eval(),
        tuple(trial[name] for name in names),
        str(folder / "model.onnx"),
        input_names=names,
        output_names=["logits"],
        dynamic_axes=dict.fromkeys(names, axes) | {"logits": axes if parts.is_tagger else {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return _outputs(
        parts, folder, lambda inputs: session.run(None, {name: own.numpy() for name, own in inputs.items()})[0]
    )


def _token_classifier(parts: _Parts, folder: Path) -> list[np.ndarray]:
    model = AutoModelForTokenClassification.from_config(_config(parts))
    model.base_model.load_state_dict(parts.embeddings.model.state_dict(), strict=False)  # It has no pooler.
    (model.classifier if hasattr(model, "classifier") else model.score).load_state_dict(parts.linear.state_dict())
    model.save_pretrained(folder)
    _save_tokenizer(parts, folder)
    saved = AutoModelForTokenClassification.from_pretrained(folder)
    return _outputs(parts, folder, lambda inputs: saved(**inputs).logits.detach().numpy())


def _sentence_transformer(parts: _Parts, folder: Path) -> list[np.ndarray]:
    """The classifiers of transformers do not pool by the mean. Here, a text's "embedding" is its logits."""
    from sentence_transformers import SentenceTransformer

    parts.embeddings.model.save_pretrained(folder)
    _config(parts).save_pretrained(folder)
    _save_tokenizer(parts, folder)
    modes = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "last": "lasttoken"}
    pooling = {f"pooling_mode_{mode}": name == parts.pooling for name, mode in modes.items()}
    sizes = {"in_features": parts.linear.in_features, "out_features": parts.linear.out_features}
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    files = {
        "modules.json": [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (kind, path) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {
            "max_seq_length": parts.embeddings.tokenizer.model_max_length,
            "do_lower_case": False,
        },
        "1_Pooling/config.json": {"word_embedding_dimension": parts.linear.in_features, **pooling},
        "2_Dense/config.json": sizes | {"bias": True, "activation_function": "torch.nn.modules.linear.Identity"},
    }
    for name, content in files.items():
        write_whole(folder / name, json.dumps(content, indent=2))
    save_file(
        {f"linear.{name}": own for name, own in parts.linear.state_dict().items()}, folder / "2_Dense/model.safetensors"
    )
    between = [separator(parts.embeddings)]
    texts = [
        " ".join([*text.words, *(between if text.second else ()), *(text.second or ())]) for text in _examples(parts)
    ]
    return list(SentenceTransformer(str(folder), device="cpu").encode(texts, show_progress_bar=False))
