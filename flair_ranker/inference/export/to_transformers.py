"""The transformers export: the weights, and a pipeline of its own, since the stock ones would give other answers."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForTokenClassification

from flair_ranker.errors import RankerValueError, option
from flair_ranker.inference.export.parts import config_of, encoder_config, save_tokenizer
from flair_ranker.inference.export.scripts import run_script, script
from flair_ranker.inference.heads import Head
from flair_ranker.inference.networks import PlainModel
from flair_ranker.standalone.labeller import ExportedModel
from flair_ranker.standalone.pipeline_script import HEAD_FILE, TEXT_TASKS, WORD_TASKS

REQUIREMENTS = ("regex>=2023", "segtok>=1.5.11,<2", "torch>=2.6", "transformers>=4.56,<5")
_SCRIPT = "flair_ranker_pipeline"
_POOLING_MODES = {"cls": "cls", "mean": "mean", "max": "max", "last": "lasttoken"}
_TRIAL_WORDS = ["Anna", "Smith", "moved", "."]


def needs(head: Head) -> tuple[str, ...]:
    """The optional libraries that writing and checking it takes."""
    return () if head.labeller.labels_words else ("sentence_transformers",)


def obstacle(plain: PlainModel) -> str | None:
    """Why transformers cannot express the model, or None if it can."""
    embeddings = plain.embeddings
    if embeddings.layer_indexes != [-1] or hasattr(embeddings, "mixer"):
        return f"its head reads other layers than the top one; {option('to', 'onnx')} can"
    return None


def write(head: Head, plain: PlainModel, folder: Path) -> ExportedModel:
    """Gives the copy, as its own pipeline loads it."""
    is_tagger = plain.encoding.by_word
    config = config_of(head, plain)
    model_class = "AutoModelForTokenClassification" if is_tagger else "AutoModel"
    # With these, `pipeline` asks for trust_remote_code where it would otherwise give a stock pipeline's answers.
    pipeline = {"impl": f"{_SCRIPT}.FlairRankerPipeline", "pt": [model_class], "tf": []}
    config.custom_pipelines = dict.fromkeys((*TEXT_TASKS, *WORD_TASKS), pipeline)
    save_tokenizer(plain, folder)
    save_file(_weights(plain), folder / HEAD_FILE)
    (folder / f"{_SCRIPT}.py").write_text(script("pipeline_script"), encoding="utf-8")
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in REQUIREMENTS), encoding="utf-8")
    copy = run_script(folder / f"{_SCRIPT}.py")
    if is_tagger:
        stock_logits = _write_token_classifier(plain, config, folder)
        model = AutoModelForTokenClassification.from_pretrained(folder)
    else:
        stock_logits = _write_sentence_transformer(plain, config, folder)
        model = copy.EncoderInSubfolder.from_pretrained(str(folder), config=AutoConfig.from_pretrained(folder))
    _check_stock_logits(stock_logits, head)
    task = WORD_TASKS[0] if is_tagger else TEXT_TASKS[0]
    return copy.FlairRankerPipeline(model, task=task, framework="pt", device="cpu").exported


def _weights(plain: PlainModel) -> dict[str, torch.Tensor]:
    head = plain.network.head
    bias = torch.zeros(head.out_features) if head.bias is None else head.bias
    return {"weight": head.weight.detach().contiguous(), "bias": bias.detach()}


def _write_token_classifier(plain: PlainModel, config: Any, folder: Path) -> np.ndarray:
    """Gives its logits [subwords, labels] for the trial words."""
    model = AutoModelForTokenClassification.from_config(config).eval()
    model.base_model.load_state_dict(plain.embeddings.model.state_dict(), strict=False)  # It has no pooler.
    classifier = model.classifier if hasattr(model, "classifier") else model.score
    classifier.load_state_dict(_weights(plain))
    model.save_pretrained(folder)
    ids, mask = _trial(plain)
    with torch.no_grad():
        return model(torch.from_numpy(ids), attention_mask=torch.from_numpy(mask)).logits[0].numpy()


def _write_sentence_transformer(plain: PlainModel, config: Any, folder: Path) -> np.ndarray:
    """The classifiers of transformers do not pool by the mean. Here, a text's "embedding" is its logits."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    config.architectures = None
    config.auto_map = {"AutoModel": f"{_SCRIPT}.EncoderInSubfolder"}
    config.save_pretrained(folder)
    weights = _weights(plain)
    labels, width = weights["weight"].shape
    pooling = Pooling(width, _POOLING_MODES[plain.encoding.pooling])
    dense = Dense(width, labels, activation_function=None, init_weight=weights["weight"], init_bias=weights["bias"])
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # Its Transformer takes a model only from a folder.
        plain.embeddings.model.save_pretrained(scratch)
        encoder_config(plain).save_pretrained(scratch)
        save_tokenizer(plain, Path(scratch))
        encoder = Transformer(scratch, max_seq_length=plain.encoding.max_length)
        encoder.save_in_root = False  # It goes to ENCODER_FOLDER.
        SentenceTransformer(modules=[encoder, pooling, dense], device="cpu").save(str(folder), create_model_card=False)
        del encoder  # Windows cannot remove weights that are mapped.
    return SentenceTransformer(str(folder), device="cpu").encode(" ".join(_TRIAL_WORDS), show_progress_bar=False)


def _trial(plain: PlainModel) -> tuple[np.ndarray, np.ndarray]:
    ids = np.array([plain.embeddings.tokenizer.encode(_TRIAL_WORDS, is_split_into_words=True, truncation=True)])
    return ids, np.ones_like(ids)


def _check_stock_logits(logits: np.ndarray, head: Head) -> None:
    """The folder also opens with a stock class, whose logits must then be the model's."""
    assert head.plain is not None
    with torch.no_grad():
        expected = head.plain.network(*map(torch.from_numpy, _trial(head.plain)))[0][0].numpy()
    if not np.abs(logits - expected).max() <= 1e-3 * np.abs(expected).max():
        raise RankerValueError(
            "In transformers, this architecture has other layers between its top hidden state and the head. Its "
            f"outputs would differ from Flair's, so nothing is written. Try {option('to', 'onnx')}."
        )
