"""A pretrained transformer, by hub name or folder."""

import copy
import inspect
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import flair
import torch
from huggingface_hub import metadata_load
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, T5EncoderModel
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from flair_ranker.data.source import Query
from flair_ranker.disk import digest, file_digest
from flair_ranker.encoders.catalogue import listing_of
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.failures import explain, needs_trust
from flair_ranker.encoders.fixes import (
    READS_CHARACTERS,
    DocumentEmbeddings,
    WordEmbeddings,
    check_weights,
    fix_tokenizer,
    loading_warnings,
    release,
    tokenizer_of_a_later_version,
)
from flair_ranker.encoders.hub import fetch, fetch_model, fetch_weights, patiently
from flair_ranker.encoders.languages import fix_language
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.segments import SegmentedDocumentEmbeddings
from flair_ranker.errors import ModelError, RankerValueError, option

_TRAINER_STATE = re.compile(r"(optimizer|scheduler|rng_state|scaler).*")  # Large, and no part of the model.
_PAIR_HEADS = ("ForSequenceClassification", "ForQuestionAnswering", "ForMultipleChoice")
_CANNOT_CUT = "Its configuration has no number of layers that can be lowered. Leave out {}."


def _has_own_code(config: Any) -> bool:
    return "AutoModel" in getattr(config, "auto_map", ())


@dataclass(frozen=True)
class Transformer:
    """An `Encoder`. `look_up` fills in the location and the configuration, and turns the revision into a commit."""

    name: str  # As it was given. "name@revision" pins a revision.
    revision: str | None = None  # The hub commit, so that training gets the weights that were ranked.
    language: str | None = None
    trust_remote_code: bool = False
    location: str = ""  # The hub name or the folder.
    config: Any = None
    wants_segment_ids: bool | None = None  # None leaves it to the configuration.

    has_layers: ClassVar[bool] = True
    is_trainable: ClassVar[bool] = True
    is_fine_tuned: ClassVar[bool] = True

    @property
    def segment_ids(self) -> bool:
        if getattr(self.config, "type_vocab_size", 0) < 2:
            return False
        if self.wants_segment_ids is not None:
            return self.wants_segment_ids
        return any(name.endswith(_PAIR_HEADS) for name in self.config.architectures or ())

    @property
    def width(self) -> int:
        return getattr(self.config, "hidden_size", 768)

    @property
    def depth(self) -> int:
        return getattr(self.config, "num_hidden_layers", 12)

    @property
    def is_causal(self) -> bool:
        """Whether a subword sees only those before it. Of an encoder-decoder, the encoder is used."""
        kind = self.config.model_type
        # A configuration keeps any key that it is given, but the model heeds only those that its class declares.
        declared = inspect.signature(type(self.config).__init__).parameters
        setting = {name: value for name, value in self.config.to_dict().items() if name in declared}.get
        if kind in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES or kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            return False
        if setting("use_bidirectional_attention") or setting("attn_type") == "bi" or setting("is_causal") is False:
            return False
        if kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "bert-generation":
            return bool(setting("causal", self.config.is_decoder))
        return True

    def look_up(self, *, needs_words: bool = False) -> "Transformer":
        """Fetches the configuration, and refuses what is not a text model."""
        folder = self._local_folder()
        if folder is None:
            location, _, pinned = self.name.partition("@")
        else:
            location = str(folder)
            pinned = ""
        try:
            options = {"revision": self.revision or pinned or None, "trust_remote_code": self.trust_remote_code}
            config = patiently(partial(AutoConfig.from_pretrained, location, **options))
        except Exception as error:
            raise ModelError(explain(error)) from error
        if _has_own_code(config) and not self.trust_remote_code:  # transformers would take its own class for the type.
            raise ModelError(needs_trust())
        model_class = MODEL_MAPPING.get(type(config), None)
        if getattr(model_class, "main_input_name", "input_ids") != "input_ids" or hasattr(config, "vision_config"):
            raise ModelError(f"This is a {config.model_type} model, made for images or sound. Give a text model.")
        if config.model_type == "canine" or config.tokenizer_class in ("ByT5Tokenizer", "MyT5Tokenizer"):
            raise ModelError(READS_CHARACTERS)
        # transformers also reads a commit from the path of a folder in the hub's cache.
        if folder is not None:
            return replace(self, location=location, revision=None, config=config)
        return replace(self, location=location, revision=config._commit_hash or pinned or None, config=config)

    def _local_folder(self) -> Path | None:
        """None for a name on the hub."""
        folder = Path(self.name).expanduser()
        if os.path.isfile(folder):
            raise ModelError("This is a file. Give the folder that holds config.json, the weights and the tokenizer.")
        if os.path.isdir(folder):
            if not (folder / "config.json").is_file():
                raise ModelError("The folder has no config.json. Give one that save_pretrained wrote.")
            return folder.absolute()
        if folder.is_absolute() or self.name.startswith("."):
            raise ModelError("There is no such folder. Check the path.")
        return None

    def frozen(self) -> "Transformer":
        return self

    def licence(self) -> str | None:
        """From the model card, or else from the catalogue."""
        with suppress(Exception):  # A card may be missing, or not valid.
            name = "README.md"
            card = Path(self.location, name) if self.revision is None else fetch(self.location, name, self.revision)
            given = card and (metadata_load(card) or {}).get("license")
            if isinstance(given, list) and given:
                return ", ".join(given).lower()
            if given:
                return str(given).lower()
        listed = listing_of(self.location)
        return None if listed is None or listed.licence == "-" else listed.licence

    def skeleton(self) -> Any:
        """The model that Flair would build, without weights."""
        config = copy.deepcopy(self.config)
        with torch.device("meta"):
            if config.model_type in ("t5", "mt5", "longt5"):
                return T5EncoderModel(config)
            return AutoModel.from_config(config, trust_remote_code=self.trust_remote_code)

    def count_parameters(self) -> int:
        return int(self.skeleton().num_parameters())

    def fingerprint(self) -> str | None:
        """The hub commit or the folder's content, and the options of loading."""
        options: list[Any] = [self.language, self.trust_remote_code]
        if self.config is not None and self.is_causal:  # Some were once scored on words that ran together.
            options.append("spaced")
        if self.segment_ids:
            options.append("segment ids")
        if re.fullmatch(r"[0-9a-f]{40}", self.revision or ""):
            return digest([self.location, self.revision, options])
        parts: list[Path | bytes] = []
        try:
            for path in sorted(Path(self.location).iterdir()):
                if path.is_file() and not _TRAINER_STATE.fullmatch(path.name):
                    parts += [json.dumps([path.name, path.stat().st_size]).encode(), path]
            return digest([file_digest(*parts), options])
        except OSError:
            return None

    def download(self) -> Iterator[None]:
        return iter(()) if self.revision is None else fetch_weights(self.location, self.revision)

    @contextmanager
    def extractor(self, sample: Sequence[Query], queries: Sequence[Query]) -> Iterator[TransformerExtractor]:
        """The weights reach a GPU only once they have the precision that was asked for."""
        device = flair.device
        flair.device = torch.device("cpu")
        try:
            embeddings = self.load(sample, layers="all", fine_tune=False)
        finally:
            flair.device = device
        try:
            yield TransformerExtractor(embeddings, queries, torch.device(device))
        finally:
            release(embeddings)

    def load(
        self, sample: Sequence[Query], *, top_layer: int = -1, kind: Callable[..., Any] | None = None, **options: Any
    ) -> Any:
        """Fresh float32 embeddings on `flair.device`, with the fixes that ranking and training share.

        Args:
            sample: Tells whether words, texts or pairs are embedded, and in which language.
            top_layer: The layers above it are left out.
            kind: A class in place of Flair's.
            **options: For that class. A dict is merged with our default.

        Raises:
            ModelError: The model cannot be loaded, or cannot work with Flair.
        """
        words = any(query.ranges is not None for query in sample)
        kind = self._embeddings_class(sample, kind)
        depth = self.depth + top_layer + 1
        changes = self._cut_to(depth) if top_layer != -1 else {}
        if hasattr(self.config, "reference_compile"):  # On a GPU, ModernBERT would compile itself with a C compiler.
            changes["reference_compile"] = False
        defaults: dict[str, Any] = {
            "layers": "-1",
            "layer_mean": False,
            "fine_tune": True,
            "use_context_separator": bool(options.get("use_context")),  # It adds a token to the vocabulary.
            "transformers_tokenizer_kwargs": {"padding_side": "right", "truncation_side": "right"},  # As Flair assumes.
            "transformers_model_kwargs": {"dtype": torch.float32},
            "transformers_config_kwargs": changes,
            "revision": self.revision,
            "trust_remote_code": self.trust_remote_code,
            "subtoken_pooling": "mean",
            "cls_pooling": "mean",
        }
        for name, value in options.items():
            if isinstance(defaults.get(name), dict):
                options[name] = defaults[name] | value
        try:
            with loading_warnings() as warnings:
                folder = self._folder()
                embeddings = kind(folder, **defaults | tokenizer_of_a_later_version(Path(folder)) | options)
        except Exception as error:
            raise ModelError(explain(error)) from error
        embeddings.model.config._name_or_path = embeddings.model.name_or_path = self.location
        embeddings.base_model_name = self.location
        embeddings.name = options.get("name") or f"transformer-{self.location}"
        if _has_own_code(self.config):
            embeddings.remote_code = {
                "revision": self.revision,
                "changes": options.get("transformers_config_kwargs", changes),
            }
        check_weights(self.name, embeddings.model, warnings)
        fix_tokenizer(embeddings, windows=options.get("allow_long_sentences", words))
        fix_language(embeddings, self.language, [query.text for query in sample])
        if top_layer != -1:
            batch = next(TransformerExtractor(embeddings, sample[:1]).batches(LayerSelection(LayerAggregator.BEST)))
            if len(batch.features) != depth:
                raise ModelError(_CANNOT_CUT.format(option("top_layer")))
        return embeddings

    def _embeddings_class(self, sample: Sequence[Query], kind: Callable[..., Any] | None) -> Callable[..., Any]:
        if self.segment_ids and self.wants_segment_ids and kind is not None:
            raise RankerValueError(f"A mix of layers cannot take {option('segment_ids')}. Choose one of the two.")
        has_pairs = any(query.text.second is not None for query in sample)
        if self.segment_ids and has_pairs:
            kind = kind or SegmentedDocumentEmbeddings
        if all(query.ranges is None for query in sample):
            return kind or DocumentEmbeddings
        if all(query.ranges is not None for query in sample):
            return kind or WordEmbeddings
        return partial(kind or DocumentEmbeddings, is_token_embedding=True)

    def _folder(self) -> str:
        """By name, transformers would ask the hub even for a cached model, and have `.bin` weights converted."""
        if self.revision is None or (self.trust_remote_code and hasattr(self.config, "auto_map")):
            return self.location
        return str(fetch_model(self.location, self.revision))

    def _cut_to(self, depth: int) -> dict[str, Any]:
        """The changes to the configuration that keep this many layers."""
        changes: dict[str, Any] = {}
        for name, value in vars(self.config).items():
            if "layer" in name and isinstance(value, list) and len(value) == self.depth:
                changes[name] = value[:depth]
        changes |= {name: depth for name in ("num_hidden_layers", "encoder_layers") if hasattr(self.config, name)}
        if not changes:
            raise ModelError(_CANNOT_CUT.format(option("top_layer")))
        return changes
