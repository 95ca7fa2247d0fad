"""The default options for Flair's `fine_tune`."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.data.source import Shape, Text
from flair_ranker.errors import RankerValueError, did_you_mean, whole_number
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.extraction.hardware import Precision, fastest_precision
from flair_ranker.tasks.workload import Workload
from flair_ranker.training.batches import TOKENS_AT_ONCE, SimilarLengthSampler, subword_counts
from flair_ranker.training.model import Prepared

_BATCH_SIZE = 16
_FEWEST_STEPS = 400
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 30
_HEAD_STEP = 0.3  # The most that one step of the head moves an output, in the units of Prepared.head_scale.
_FROZEN_HEAD_STEP, _FROZEN_EPOCHS = 3.0, 20
_HINTS = {"lr": " Use learning_rate.", "seed": " Pass it to ModelSelector."}


def check_options(options: Mapping[str, Any], *, frozen: bool | None) -> None:
    """Flair hands unknown options to the optimizer, and so would fail only after the ranking and the model load.

    `frozen` tells which of Flair's two methods will get them, or is None while the winner is not known.
    """
    methods: dict[Any, Any] = {} if frozen else {ModelTrainer.fine_tune: torch.optim.AdamW}
    methods |= {} if frozen is False else {ModelTrainer.train: torch.optim.SGD}
    optimizers = [options["optimizer"]] if "optimizer" in options else methods.values()
    takers = (*methods, ModelTrainer.train_custom, *optimizers)
    known = {name for taker in takers for name in inspect.signature(taker).parameters}
    known -= {"self", "base_path", "kwargs", "params", "lr"}
    for name, value in options.items():
        if name not in known:
            hint = _HINTS.get(name) or did_you_mean(name, known)
            raise RankerValueError(
                f"{name!r} is not an option of Flair's {'train' if frozen else 'fine_tune'} or of its optimizer.{hint}"
            )
        if name in ("mini_batch_size", "eval_batch_size", "max_epochs") or (
            name == "mini_batch_chunk_size" and value is not None
        ):
            whole_number(name, value, minimum=1)
        if name == "main_evaluation_metric" and not (isinstance(value, tuple | list) and len(value) == 2):
            raise RankerValueError(f"{name} must be a pair such as ('macro avg', 'f1-score'); got {value!r}.")
        if name == "learning_rate" and not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise RankerValueError(f"learning_rate must be a number such as 5e-5; got {value!r}.")


def recipe(prepared: Prepared, workload: Workload, options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options, with a default for each one that they left out."""
    if isinstance(prepared.candidate, Frozen):
        defaults = _for_frozen(prepared, options)
    else:
        defaults = _for_transformer(prepared, workload, options)
    if prepared.layers.frozen is not None:
        defaults |= _for_head_alone(prepared, workload, defaults, options)
    defaults["learning_rate"] = _learning_rate(prepared)
    defaults["main_evaluation_metric"] = workload.problems[0].task.flair_metric
    # Flair appends its scheduler to the list that it is given.
    return {**defaults, **options, "plugins": list(options.get("plugins") or ())}


def lowered(prepared: Prepared, used: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options to try after a run with `used` diverged: a quarter of its rate, and at most the default."""
    lower = {"learning_rate": min(used["learning_rate"] / 4, _learning_rate(prepared))}
    if used.get("decoder_learning_rate"):
        lower["decoder_learning_rate"] = used["decoder_learning_rate"] / 4
    return {**options, **lower}


def _learning_rate(prepared: Prepared) -> float:
    if prepared.is_frozen:
        return 0.1
    if prepared.layers.frozen is not None:  # Of a mix's weights.
        return 1e-2
    # 5e-5 at BERT's base size. Narrow, shallow models need more, and large ones diverge at that rate.
    return min(5e-5 * (768 / prepared.candidate.width) * math.sqrt(12 / prepared.candidate.depth), 3e-4)


def _for_frozen(prepared: Prepared, options: Mapping[str, Any]) -> dict[str, Any]:
    """Flair's `train`: SGD at 0.1, halved whenever dev stalls, and the best epoch is kept."""
    defaults: dict[str, Any] = {"use_final_model_for_eval": False, "eval_batch_size": 64}
    if prepared.target_spread != 1:
        defaults["decoder_learning_rate"] = (
            options.get("learning_rate", _learning_rate(prepared)) * prepared.target_spread
        )
    return defaults


def _for_head_alone(
    prepared: Prepared, workload: Workload, defaults: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """A head on features that do not adapt takes larger steps. Where their vectors can be kept, epochs cost little."""
    changes: dict[str, Any] = {}
    if "decoder_learning_rate" in defaults:
        faster = options.get("learning_rate", _learning_rate(prepared)) / _learning_rate(prepared)
        changes["decoder_learning_rate"] = _FROZEN_HEAD_STEP * prepared.head_scale * faster
    if prepared.layers.is_static and workload.problems[0].task.shape is not Shape.PAIR:
        changes |= {"embeddings_storage_mode": "cpu", "max_epochs": max(defaults["max_epochs"], _FROZEN_EPOCHS)}
    return changes


def _for_transformer(prepared: Prepared, workload: Workload, options: Mapping[str, Any]) -> dict[str, Any]:
    def texts_in(*splits: str) -> list[Text]:
        return [e.text for name in splits for problem in workload.problems for e in problem.splits.get(name, ())]

    texts = texts_in("train", *(name for name in ("dev", "test") if options.get(f"train_with_{name}")))
    lengths, held_out = subword_counts(prepared.embeddings, texts), texts_in("dev", "test")
    longest = max(lengths + subword_counts(prepared.embeddings, held_out))

    # A small corpus needs more epochs, and a very small one smaller batches, to reach enough steps.
    batch_size = options.get("mini_batch_size") or min(max(len(texts) * _MOST_EPOCHS // _FEWEST_STEPS, 4), _BATCH_SIZE)
    epochs = math.ceil(_FEWEST_STEPS / math.ceil(len(texts) / batch_size))
    defaults: dict[str, Any] = {
        "mini_batch_size": batch_size,
        "eval_batch_size": min(max(2 * TOKENS_AT_ONCE // longest, 1), _BATCH_SIZE),
        "max_epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        "use_final_model_for_eval": True,
        # float16 is left to the user: some models overflow in it, and Flair then trains on without learning.
        "use_amp": fastest_precision(flair.device) is Precision.BFLOAT16,
    }
    if "optimizer" not in options:
        defaults["decoder_learning_rate"] = _HEAD_STEP * prepared.head_scale
        if flair.device.type in ("cpu", "cuda") and not options.keys() & {"foreach", "differentiable"}:
            defaults["fused"] = True
    if options.get("shuffle", True) and options.get("shuffle_first_epoch", True):
        defaults["sampler"] = SimilarLengthSampler(lengths, batch_size)
    return defaults
