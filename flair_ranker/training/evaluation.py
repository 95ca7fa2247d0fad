"""The dev and test scores of a run, and the reasons to doubt them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import flair

from flair_ranker.disk import replacing
from flair_ranker.encoders.forward import tuned_forward
from flair_ranker.inference.evaluation import Split, evaluate
from flair_ranker.inference.flair_forward import words_read
from flair_ranker.inference.metrics import LOWER_IS_BETTER
from flair_ranker.inference.predictor import Predictor
from flair_ranker.inference.writers import write_held_out
from flair_ranker.isolation import isolated
from flair_ranker.results import training_text
from flair_ranker.results.public import Evaluation, FineTuneResult
from flair_ranker.results.records import OUT_OF_FOLD
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.corpus import build_corpus
from flair_ranker.training.options import splits_trained_on

_MANY_LEAKED = 0.05
_FLAIRS_OWN = ("main_evaluation_metric", "exclude_labels", "gold_label_dictionary_for_eval")


def metric_name(tasks: TaskSet, options: Mapping[str, Any]) -> str:
    data = tasks[0]
    flairs = tuple(options.get("main_evaluation_metric", data.task.flair_metric))
    if flairs == data.task.flair_metric and data.metric != data.task.metrics[0]:
        return data.metric + ", mean of the tasks" * (len(tasks) > 1)
    if len(tasks) > 1:
        return f"{' '.join(flairs)}, mean of the tasks"
    return data.task.metric if flairs == data.task.flair_metric else " ".join(flairs)


def is_lower_better(tasks: TaskSet, options: Mapping[str, Any]) -> bool:
    return bool({"loss", "mse", *LOWER_IS_BETTER} & set(options.get("main_evaluation_metric", [tasks[0].metric])))


def score_split(
    model: Any, splits: Sequence[Split], tasks: TaskSet, name: str, folder: Path, options: Mapping[str, Any]
) -> tuple[float, Evaluation]:
    """Score and save the answers of "dev", "test" or "cross_validation". Flair's own options get Flair's score."""
    evaluation = replace(evaluate(splits, seed=tasks.seed), method=name, split=name if name != OUT_OF_FOLD else "train")
    with replacing(folder / f"{name}.tsv") as draft:
        write_held_out(draft, splits)
    flair.logger.info(f"Results on {name}: {evaluation.scores}\n{training_text.class_table(evaluation)}")
    if not any(map(options.get, _FLAIRS_OWN)):
        return evaluation.score, evaluation
    with tuned_forward(model, None):
        result = model.evaluate(
            getattr(build_corpus(tasks, in_memory=False, most=words_read(model)), name),
            gold_label_type=model.label_type,
            mini_batch_size=model.model_card["training_parameters"]["eval_batch_size"],
            main_evaluation_metric=model.model_card["training_parameters"]["main_evaluation_metric"],
            exclude_labels=options.get("exclude_labels"),
            gold_label_dictionary=options.get("gold_label_dictionary_for_eval"),
        )
    return float(result.main_score), evaluation


def leaks(tasks: TaskSet, name: str, options: Mapping[str, Any]) -> Iterator[str]:
    trained_on = splits_trained_on(options)
    for data in tasks:
        seen = {example.group for split in trained_on for example in data.splits.get(split, ())}
        examples = data.splits.get(name, ())
        leaked = sum(example.group in seen for example in examples)
        if leaked > _MANY_LEAKED * len(examples):
            of_task = f" of {data.label_type!r}" if len(tasks) > 1 else ""
            group_column = data.origin.columns.get("group")
            how = f"other rows of their {group_column[0]!r}" if group_column else "they, or near-copies,"
            yield (
                f"{leaked:,} of the {len(examples):,} {name} texts{of_task} have leaked: {how} were trained on. "
                f"The {name} score is likely too high for new text."
            )


def evaluated(
    result: FineTuneResult,
    tasks: TaskSet,
    folder: Path,
    options: Mapping[str, Any],
    names: Sequence[str] = ("dev", OUT_OF_FOLD, "test"),
    answered: Mapping[str, Split] | None = None,
) -> FineTuneResult:
    """With the scores of these splits. The last one that there is gives the evaluation and the warnings.

    Args:
        result: Has the model.
        tasks: The data.
        folder: For a table of each split's answers.
        options: The user's, for Flair's trainer. A split that was trained on is not scored.
        names: Of the splits.
        answered: By name, those of a single task whose answers are there already.
    """
    predictor = Predictor(result.model)
    answered = answered or {}
    scores = {}
    evaluation = None
    with isolated(tasks.seed):
        for name in names:
            splits = [predictor.held_out(data.label_type, data.splits[name]) for data in tasks if name in data.splits]
            splits = [answered[name]] if name in answered else splits
            if splits and not options.get(f"train_with_{name}"):
                scores[name], evaluation = score_split(result.model, splits, tasks, name, folder, options)
    if evaluation is None:
        return result
    return replace(
        result,
        dev_score=scores.get("dev", result.dev_score),
        test_score=scores.get("test"),
        evaluation=evaluation,
        confusion=evaluation.confusion,
        warnings=(*result.warnings, *evaluation.warnings, *leaks(tasks, evaluation.method, options)),
    )
