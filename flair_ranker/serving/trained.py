"""A saved model, loaded for use: its tasks, and how its training texts were read."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import flair
import xxhash
from flair.file_utils import load_torch_state
from flair.models import MultitaskModel

from flair_ranker.data.source import LabelLevel, Query, Text
from flair_ranker.data.words import UNSPACED
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.failures import explain
from flair_ranker.encoders.forward import transformers_in, tuned_forward
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.runtime.hardware import Precision, choose_device, choose_precision
from flair_ranker.errors import RankerError, RankerValueError
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.run_files import BEST, FINAL, is_run_file
from flair_ranker.serving.predictor import CARD_KEY, join_pairs_by_batch
from flair_ranker.tasks import detection
from flair_ranker.tasks.base import Example, Task
from flair_ranker.tasks.groups import identity
from flair_ranker.tasks.task_data import TaskData

_HASHES = 2000
_ATTACHED_PUNCTUATION = re.compile(r"[^\W\d]{4,}[,.!?]")


@dataclass(frozen=True)
class Head:
    """One task of a trained model. A model from the first release, or from plain Flair, gets the defaults."""

    model: Any
    task: Task
    metric: str
    classes: Collection[str]  # Those that training saw.
    columns: Mapping[str, Sequence[str]]  # Of the table that it was trained on.
    splits_at_spaces: bool  # Otherwise a text was split into words by Flair's tokenizer.
    trained_on: Sequence[int] = ()  # The lowest hashes of the train texts.
    splits_documents: bool = False  # As for character offsets: into sentences, and Chinese into characters.


def describe_task(data: TaskData) -> dict[str, Any]:
    """For the model card. Flair's tokenizer would have split a word's punctuation off."""
    attached = fmean(any(map(_ATTACHED_PUNCTUATION.fullmatch, example.text.words[-1:])) for example in data.sample)
    unspaced = [word for example in data.sample for word in example.text.words if UNSPACED.match(word)]
    on_characters = data.task.level is LabelLevel.WORDS and fmean([len(word) == 1 for word in unspaced] or [0]) > 0.95
    return {
        "metric": data.metric,
        "classes": [*data.report.labels],
        "columns": data.columns,
        "splits_at_spaces": attached > 0.2,
        "splits_documents": data.has_documents or on_characters,
        "trained_on": sorted(set(map(_hash, data.splits["train"])))[:_HASHES],
    }


def share_trained_on(head: Head, examples: Sequence[Example]) -> float:
    """An estimate, from the texts whose hashes are as low as those that the model card keeps."""
    known, highest = set(head.trained_on), head.trained_on[-1] if len(head.trained_on) == _HASHES else math.inf
    return fmean([own in known for own in map(_hash, examples) if own <= highest] or [0])


def _hash(example: Example) -> int:
    return xxhash.xxh32_intdigest(identity(example.text).encode(errors="surrogatepass"))


def model_file(path: str | os.PathLike[str]) -> Path:
    """In a base path, the best epoch's model if the run kept one."""
    if (given := Path(path).expanduser()).is_file():
        return given
    files = [given / name for name in (BEST, FINAL) if (given / name).is_file()]
    if not files:
        raise RankerValueError(f"{str(path)!r} is no model file, and no folder that holds {FINAL}. Check the path.")
    return next(filter(is_run_file, files), files[0])


def load_model(path: Path) -> Any:
    try:
        state = load_torch_state(str(path))
        return flair.nn.Model.load(state)
    except RankerError:
        raise
    except Exception as error:
        raise RankerValueError(f"Flair cannot load a model from {str(path)!r} ({explain(error)}).") from error


def heads_of(model: Any) -> list[Head]:
    card = (model.model_card or {}).get(CARD_KEY, {})
    heads = []
    for part in model.tasks.values() if isinstance(model, MultitaskModel) else [model]:
        task, noted = detection.task_of(part), card.get("tasks", {}).get(part.label_type, {})
        names = [] if task.regression else part.label_dictionary.get_items()
        classes = noted.get("classes") or {name[2:] if task.name == "span_tagging" else name for name in names}
        metric, columns = noted.get("metric", task.metrics[0]), noted.get("columns", {})
        heads.append(
            Head(
                join_pairs_by_batch(part),
                task,
                metric,
                classes,
                columns,
                noted.get("splits_at_spaces", False),
                noted.get("trained_on", ()),
                noted.get("splits_documents", False),
            )
        )
    return heads


@contextmanager
def fast_model(path: Path, precision: str, device: str | None) -> Iterator[Any]:
    """On the kernels that a ranking uses, so it can only predict. One that fails on them is loaded again without."""
    # torch describes a oneDNN kernel anew for each shape of a batch, and would keep 1,024: most of a gigabyte.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    with isolated(0, choose_device(device)):
        chosen = choose_precision(precision, flair.device)
        chosen = chosen if chosen is Precision.BFLOAT16 else Precision.FLOAT32  # Some models overflow in float16.
        model = load_model(path)
        try:
            for embeddings in transformers_in(model):
                extractor = TransformerExtractor(embeddings, [Query(Text(("a", "trial")))])
                extractor.optimise(chosen)
                next(extractor.batches(LayerSelection(LayerAggregator.LAST)))
        except Exception:
            log.debug("The fast kernels failed:", exc_info=True)
            model, chosen = load_model(path), Precision.FLOAT32
        with tuned_forward(model, chosen.dtype if chosen.is_half else None):
            yield model
