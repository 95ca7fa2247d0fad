"""Looks a model up before any long work, and puts loading errors into plain words."""

import copy
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests
import torch
from huggingface_hub import errors as hub
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, T5EncoderModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from flair_ranker.errors import ModelError, RankerError, RankerValueError


@dataclass(frozen=True)
class LoadOptions:
    language: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.language is not None and not isinstance(self.language, str):
            raise RankerValueError(f"language must be a code such as 'de'; got {self.language!r}.")
        if not isinstance(self.trust_remote_code, bool):
            raise RankerValueError(f"trust_remote_code must be True or False; got {self.trust_remote_code!r}.")


@dataclass(frozen=True)
class Checkpoint:
    name: str  # As it was given.
    location: str  # The hub name or the folder.
    revision: str | None  # The hub commit, so that training gets the weights that were ranked.
    config: Any
    options: LoadOptions
    changes: dict[str, Any] = field(default_factory=dict)  # To the saved configuration. `config` has them.

    @property
    def is_downloaded(self) -> bool:
        """If so, loading need not ask the hub about each of the optional files that a model may have."""
        return self.revision is not None and all(
            isinstance(try_to_load_from_cache(self.location, file, revision=self.revision), str)
            for file in ("tokenizer_config.json", "tokenizer.json", "model.safetensors")
        )

    @property
    def width(self) -> int:
        return getattr(self.config, "hidden_size", 768)

    @property
    def depth(self) -> int:
        return getattr(self.config, "num_hidden_layers", 12)

    @property
    def is_causal(self) -> bool:
        """Whether a subword sees only those before it. Of an encoder-decoder, the encoder is used."""
        kind, setting = self.config.model_type, self.config.to_dict().get
        if setting("is_encoder_decoder") or setting("use_bidirectional_attention") or setting("attn_type") == "bi":
            return False
        if kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "bert-generation":
            return bool(setting("is_decoder") or setting("causal"))
        return kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and setting("is_causal") is not False

    @property
    def cost(self) -> int:
        """Of a forward pass for one subword, roughly, and in no unit."""
        return self.depth * self.width**2

    def count_parameters(self) -> int:
        """From the configuration alone, for the model that Flair would build."""
        with torch.device("meta"):
            is_t5 = self.config.model_type in ("t5", "mt5", "longt5")
            config = copy.deepcopy(self.config)
            return int(
                (
                    T5EncoderModel(config)
                    if is_t5
                    else AutoModel.from_config(config, trust_remote_code=self.options.trust_remote_code)
                ).num_parameters()
            )


def look_up(name: str, options: LoadOptions, revision: str | None = None) -> Checkpoint:
    """Fetch a model's configuration, and refuse what is not a text model. "name@revision" pins a revision."""
    folder = Path(name).expanduser()
    if os.path.isfile(folder):
        raise ModelError("This is a file. Give the folder that holds config.json, the weights and the tokenizer.")
    if os.path.isdir(folder) and not (folder / "config.json").is_file():
        raise ModelError("The folder has no config.json. Give one that save_pretrained wrote.")
    if not os.path.isdir(folder) and (folder.is_absolute() or name.startswith(".")):
        raise ModelError("There is no such folder. Check the path.")
    location, _, pinned = (str(folder.absolute()), "", "") if os.path.isdir(folder) else name.partition("@")
    try:
        config = AutoConfig.from_pretrained(
            location, revision=revision or pinned or None, trust_remote_code=options.trust_remote_code
        )
    except Exception as error:
        raise ModelError(explain(error)) from error
    model_class = MODEL_MAPPING.get(type(config), None)
    if getattr(model_class, "main_input_name", "input_ids") != "input_ids" or hasattr(config, "vision_config"):
        raise ModelError(f"This is a {config.model_type} model, made for images or sound. Give a text model.")
    # transformers also reads a commit from the path of a folder in the hub's cache.
    commit = None if os.path.isdir(folder) else config._commit_hash or pinned or None
    return Checkpoint(name, location, commit, config, options)


def explain(error: BaseException) -> str:
    """The true cause of a failure, which transformers often wraps in a misleading one."""
    if isinstance(error, RankerError):
        return str(error)
    chain = list(_causes(error))

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    message = " ".join(str(error).split())
    statuses = {getattr(getattr(link, "response", None), "status_code", 0) for link in chain}
    if caused_by(hub.GatedRepoError):
        return "The model is gated. Accept its terms on its hub page, and log in with `hf auth login`."
    if caused_by(hub.RevisionNotFoundError):
        return "The hub does not have this revision of the model. Check it, or give the name alone."
    if caused_by(hub.RepositoryNotFoundError, hub.HFValidationError):
        return "No hub model or local folder has this name. Check the spelling; for a private model, `hf auth login`."
    if refusals := statuses & {401, 403}:
        return f"The hub refused this name (HTTP {min(refusals)}). Check the spelling, and that you may use the model."
    if caused_by(hub.LocalEntryNotFoundError, hub.OfflineModeIsEnabled, requests.ConnectionError, requests.Timeout):
        return (
            "The model is not in the local cache, and the hub cannot be reached. Check the network and HF_HUB_OFFLINE."
        )
    if "trust_remote_code" in message:
        return (
            "The model needs code from its own repository, which is not run. If you trust it, pass trust_remote_code."
        )
    if caused_by(SafetensorError) or any(sign in message for sign in ("PytorchStreamReader", "Weights only load")):
        return f"The weights file is corrupt ({message[:120]}). Download or save the model again."
    if is_out_of_memory(error):
        return "Out of memory. Use a smaller model, a lower precision or a device with more memory."
    cause = f"{type(error).__name__}: {message[:500]}"
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    if any(frame.f_code.co_qualname == "AutoTokenizer.from_pretrained" for frame in frames):
        return f"The tokenizer cannot be loaded ({cause}). Check that its files were saved with the model."
    return cause


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
