"""Finds the model in a base path, and readies it to predict fast."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flair_ranker.data.source import Query, Text
from flair_ranker.disk import file_digest
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.forward import transformers_in
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.runtime.hardware import Precision
from flair_ranker.errors import RankerValueError
from flair_ranker.log import log
from flair_ranker.results.run_files import BEST, FINAL, INTERRUPTED, WORK_FOLDER, is_run_file, read_manifest


def model_file(path: str | os.PathLike[str]) -> Path:
    """In a base path, the best epoch's model if the run kept one."""
    given = Path(path).expanduser()
    if given.suffix == ".onnx":
        raise RankerValueError(f"{str(path)!r} is only the graph of an export. Give the folder that holds it.")
    if given.is_file():
        return given
    files = [given / name for name in (BEST, FINAL) if (given / name).is_file()]
    if files:
        return next(filter(is_run_file, files), files[0])
    if (given / WORK_FOLDER).is_dir():
        raise RankerValueError(
            f"The run in {str(path)!r} was interrupted or is still going, and has saved no model. To finish an "
            "interrupted run, train again in the same way."
        )
    raise RankerValueError(
        f"{str(path)!r} is no model file, and no folder that holds {FINAL} or an export's config.json. Check the path."
    )


def is_of_an_interrupted_run(file: Path) -> bool:
    """By its base path. A model that was saved after the interruption also says so itself."""
    if file.name.startswith(Path(INTERRUPTED).stem):
        return True
    manifest = read_manifest(file.parent)
    return not manifest.get("finished", True) and file_digest(file) in manifest["files"].get(file.name, ())


def on_fast_kernels(load: Callable[[], Any], precision: Precision) -> tuple[Any, Precision]:
    """A model on the kernels that a ranking uses, so that it can only predict. One that fails on them gets none."""
    # torch describes a oneDNN kernel anew for each shape of a batch, and would keep 1,024: most of a gigabyte.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    model = load()
    try:
        for embeddings in transformers_in(model):
            extractor = TransformerExtractor(embeddings, [Query(Text(("a", "trial")))])
            extractor.optimise(precision)
            next(extractor.batches(LayerSelection(LayerAggregator.LAST)))
    except Exception:
        log.debug("The fast kernels failed:", exc_info=True)
        return load(), Precision.FLOAT32
    return model, precision
