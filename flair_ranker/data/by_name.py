"""Data sets that Flair or the hub knows by name, and folders that `datasets` saved."""

import inspect
import os
from pathlib import Path
from typing import Any

import datasets
import flair.datasets
import torch
from flair.data import Corpus

from flair_ranker.errors import RankerError, RankerValueError, did_you_mean
from flair_ranker.isolation import isolated


def fetch(name: str) -> Any:
    """A Flair corpus for a class name such as "WNUT_17", or a DatasetDict for "owner/name" or "owner/name:config"."""
    path = Path(os.path.expanduser(name))
    corpus_class = getattr(flair.datasets, name, None)
    is_flair = inspect.isclass(corpus_class) and issubclass(corpus_class, Corpus)
    repository, _, config = name.partition(":")
    has_suffix = Path(repository).suffix[1:].isalpha()  # A configuration may have a dot, as PAN-X.en does.
    is_path = path.is_absolute() or name.startswith((".", "~")) or len(Path(repository).parts) > 2 or has_suffix
    if not os.path.exists(path) and (is_path or (len(path.parts) == 2 and os.path.isdir(path.parent))):
        beside = [file.name for file in path.parent.iterdir()] if os.path.isdir(path.parent) else []
        raise RankerValueError(f"There is no file or folder {name!r}.{did_you_mean(path.name, beside)}")
    try:
        if os.path.exists(path):
            return datasets.load_from_disk(str(path))
        if corpus_class is not None and is_flair:
            with isolated(0, torch.device("cpu")):  # Flair carves out missing splits at random.
                return corpus_class()
        return datasets.load_dataset(repository, config or None)
    except Exception as error:  # Each data set has its own ways to fail.
        if "scripts are no longer supported" in str(error) or "trust_remote_code" in str(error):
            raise RankerError(
                f"{name!r} is built by a script, which is not run here. Load the hub's Parquet copy with "
                f"datasets.load_dataset({repository!r}, revision='refs/convert/parquet'"
                + (f", data_dir={config!r}" if config else "")
                + ") and pass that to ModelSelector, or download its files and give their path."
            ) from error
        cause = " ".join(str(error).split())[:300]
        where = "Flair cannot load it" if is_flair else "`datasets` cannot load it"
        raise RankerError(
            f"{name!r} is no data file, and {where} ({type(error).__name__}: {cause}). Check the name and the network."
        ) from error
