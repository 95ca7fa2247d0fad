"""What Flair's transformer embeddings need to work with every architecture.

Every fix is a setting of the tokenizer or the configuration, so a saved model keeps it in plain Flair.
"""

import io
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from flair.embeddings import TransformerDocumentEmbeddings, TransformerEmbeddings, TransformerWordEmbeddings
from tokenizers import normalizers
from transformers import LlamaTokenizerFast, PreTrainedTokenizerFast
from transformers.tokenization_utils_base import LARGE_INTEGER

from flair_ranker.errors import ModelError, listing
from flair_ranker.log import log

READS_CHARACTERS = (
    "Its tokenizer loses the spaces between the words that Flair hands it, as those of byte and character models do. "
    "Flair cannot train it. Choose a model with a subword tokenizer."
)
_DEFAULT_LENGTH = 512
# For tagging, longer sentences are read in overlapping windows. Flair allocates a whole window for every sentence.
_LONGEST_WINDOW = 512


class FixedEmbeddings(TransformerEmbeddings):
    """Saves the settings that Flair would lose."""

    remote_code: Mapping[str, Any] | None = None  # For a model that brings its own code: how it was loaded.

    def to_params(self) -> dict[str, Any]:
        params: dict[str, Any] = super().to_params()
        config = self.model.config
        if getattr(config, "reference_compile", None) is False:  # ModernBERT leaves it out of its dict.
            params["config_state_dict"]["reference_compile"] = False
        if self.remote_code is None:
            return params
        # From a configuration, Flair would build the class that transformers has for its type. So the model is
        # loaded by its name again, with its code, and then given the trained weights.
        del params["config_state_dict"]
        return params | {
            "trust_remote_code": True,
            "revision": self.remote_code["revision"],
            "transformers_config_kwargs": {**self.remote_code["changes"], "vocab_size": config.vocab_size},
            "transformers_model_kwargs": {"ignore_mismatched_sizes": True},
        }


# Neither is registered with Flair, so each is saved, and reloads, as its first parent.
class WordEmbeddings(TransformerWordEmbeddings, FixedEmbeddings):
    pass


class DocumentEmbeddings(TransformerDocumentEmbeddings, FixedEmbeddings):
    pass


def fix_tokenizer(embeddings: Any, *, windows: bool) -> None:
    """Mend the tokenizer of Flair's embeddings in place. With `windows`, a long text is read whole and not cut."""
    _keep_words_apart(embeddings.tokenizer)
    _supply_special_tokens(embeddings)
    if isinstance(embeddings.tokenizer, LlamaTokenizerFast):
        # The prefix space is built in by now. Left set, it makes a reload ask for a file that Flair does not save.
        embeddings.tokenizer.add_prefix_space = None
    limit_length(embeddings, windows=windows)


def tokenizer_of_a_later_version(folder: Path) -> dict[str, Any]:
    """Flair's option for a tokenizer that transformers 5 saved, whose class is unknown here."""
    settings = folder / "tokenizer_config.json"
    if not settings.is_file() or json.loads(settings.read_bytes()).get("tokenizer_class") != "TokenizersBackend":
        return {}
    tokenizer = PreTrainedTokenizerFast.from_pretrained(
        folder, extra_special_tokens={}, add_prefix_space=True, padding_side="right", truncation_side="right"
    )
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(Path(scratch, "files"))
        archive = shutil.make_archive(str(Path(scratch, "tokenizer")), "zip", Path(scratch, "files"))
        return {"tokenizer_data": io.BytesIO(Path(archive).read_bytes())}


def release(embeddings: Any) -> None:
    """Free the weights now. Loading leaves the model in a reference cycle, and a full garbage collection is slow."""
    for name, _ in list(embeddings.model.named_children()):
        delattr(embeddings.model, name)


def separator(embeddings: Any) -> str:
    """The word that Flair's pair models put between two texts."""
    return str(embeddings.tokenizer.sep_token or "[SEP]")


@contextmanager
def loading_warnings() -> Iterator[list[str]]:
    """Collect what transformers says while it loads weights. Flair silences it, and has no other way to tell."""
    logger = logging.getLogger("transformers.modeling_utils")
    messages = []

    def collect(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(collect)
    try:
        yield messages
    finally:
        logger.removeFilter(collect)
        logger.setLevel(level)


def check_weights(name: str, model: torch.nn.Module, warnings: list[str]) -> None:
    """Weights that the file lacks are drawn at random, and the score would silently be that of an untrained model."""
    missing = " ".join(message for message in warnings if "newly initialized" in message)
    used = [key for key, _ in model.named_parameters() if "pooler" not in key]
    absent = [key for key in used if f"'{key}'" in missing or f".{key}'" in missing]
    message = f"The file lacks {len(absent)} of the {len(used)} weights of a {type(model).__name__}"
    if 2 * len(absent) > len(used):
        raise ModelError(f"{message}, which would be random. Check that config.json and the weights belong together.")
    if absent:
        log.warning(f"{name!r}: {message}, which are random: {listing(absent, most=3)}.")


def _keep_words_apart(tokenizer: Any) -> None:
    """Flair hands over single words, and counts on `add_prefix_space`, which misses a ByteLevel step in a Sequence."""
    if tokenizer.is_fast and _joins_words(tokenizer):
        backend = tokenizer.backend_tokenizer
        backend.normalizer = normalizers.Sequence([*filter(None, [backend.normalizer]), normalizers.Prepend(" ")])
    if _joins_words(tokenizer):
        raise ModelError(READS_CHARACTERS)


def _joins_words(tokenizer: Any) -> bool:
    words = ["the", "boat", "left", "the", "harbour"]
    ids = tokenizer(words, is_split_into_words=True, add_special_tokens=False)["input_ids"]
    return any(first + second in tokenizer.decode(ids).lower() for first, second in pairwise(words))


def _supply_special_tokens(embeddings: Any) -> None:
    tokenizer = embeddings.tokenizer
    model = embeddings.model
    if tokenizer.sep_token is None and tokenizer.eos_token is not None:
        tokenizer.sep_token = tokenizer.eos_token
    # Flair measures a text by counting what is not padding, so padding cannot double as the separator or the end.
    if tokenizer.pad_token is None or tokenizer.pad_token in (tokenizer.sep_token, tokenizer.eos_token):
        tokenizer.add_special_tokens({"pad_token": "<|padding|>"})
        if tokenizer.pad_token_id >= model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(tokenizer.pad_token_id + 1, mean_resizing=False)


def limit_length(embeddings: Any, *, windows: bool) -> None:
    """Give the tokenizer the limit of its model. With `windows`, a longer text is read whole and not cut."""
    tokenizer = embeddings.tokenizer
    model = embeddings.model
    limits = []
    if tokenizer.model_max_length < LARGE_INTEGER:
        limits.append(tokenizer.model_max_length)
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    if positions > 0:
        # RoBERTa and its relatives number positions from just past the padding index.
        table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        limits.append(positions if padding is None else positions - padding - 1)
    limit = min(limits, default=_DEFAULT_LENGTH)
    tokenizer.model_max_length = min(limit, _LONGEST_WINDOW) if windows else limit
    embeddings.truncate = True
    embeddings.allow_long_sentences = windows and tokenizer.is_fast  # Flair's windows need a fast tokenizer.
    embeddings.stride = tokenizer.model_max_length // 2 if embeddings.allow_long_sentences else 0
