"""The whole story: read a corpus, rank models on it, and hand one to Flair's trainer."""

import os
from collections.abc import Iterable
from typing import Any

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.data.sampling import check_limits
from flair_ranker.errors import whole_number
from flair_ranker.estimators import Estimator
from flair_ranker.isolation import isolated
from flair_ranker.loading import source_of
from flair_ranker.ranking import DataReport, Entry, Ranking
from flair_ranker.search.full import rank_all
from flair_ranker.search.settings import ModelName, read_models, read_settings
from flair_ranker.tasks.detection import task_name
from flair_ranker.tasks.problem import Problem
from flair_ranker.training import handoff
from flair_ranker.training.recipe import check_options

Choice = Ranking | Entry | ModelName | Iterable[ModelName | Entry]


class ModelSelector:
    """Ranks pretrained transformers for a labelled corpus, and fine-tunes the one you pick.

    The corpus and the global random state are left as they were.

    Args:
        corpus: A Flair `Corpus`, or a `datasets` `Dataset` or `DatasetDict`. Only its train split is ranked.
        label_type: The labels to learn, if the corpus has several kinds. For `datasets` input, the name under which
            the trained model predicts; by default that of the label column.
        task: "span_tagging", "token_tagging", "text_classification", "text_regression", "pair_classification",
            "pair_regression" or "multi_label_classification"; "classification" and "regression" fit texts and pairs.
            Detected by default.
        dataset_downsample: Rank on this fraction of train. Fine-tuning uses all of it.
        max_examples: Rank on at most this many examples. None lifts the cap.
        seed: Fixes the sample and the fine-tuning run.
        text_column: For `datasets` input, the name or position of the texts or word lists. Detected by default.
        text_pair_column: Likewise, the second text of a pair.
        label_column: Likewise, the labels.
    """

    def __init__(
        self,
        corpus: Any,
        label_type: str | None = None,
        *,
        task: str | None = None,
        dataset_downsample: float | None = None,
        max_examples: int | None = 2000,
        seed: int = 0,
        text_column: str | int | None = None,
        text_pair_column: str | int | None = None,
        label_column: str | int | None = None,
    ) -> None:
        task = None if task is None else task_name(task)
        seed = whole_number("seed", seed, minimum=0)
        check_limits(dataset_downsample, max_examples)
        columns = {"text_column": text_column, "text_pair_column": text_pair_column, "label_column": label_column}
        with isolated(seed, torch.device("cpu")):
            source, loaded_for = source_of(corpus, label_type, columns)
            self._problem = Problem(
                source, task or loaded_for, fraction=dataset_downsample, cap=max_examples, seed=seed
            )
        self._rankings: list[Ranking] = []

    @property
    def data(self) -> DataReport:
        """The data check: what was read, used and skipped."""
        return self._problem.report

    def rank(
        self,
        models: ModelName | Iterable[ModelName | Entry],
        *,
        estimator: str | Estimator = "auto",
        layer_aggregator: str = "layermean",
        precision: str = "auto",
        device: str | torch.device | None = None,
        mini_batch_size: int | None = None,
        max_parameters: int | None = None,
    ) -> Ranking:
        """Score each model's frozen features. A model that fails is listed in `failures`, and the rest are ranked.

        Args:
            models: Hub names, local folders, or the presets "small", "base", "large" and "multilingual".
            estimator: "auto" (LogME), "hscore", "logme", "knn", or an object with `score(features, targets)`.
            layer_aggregator: "layermean", "lastlayer", or "bestlayer", which scores every layer.
            precision: "auto" (the fastest that the hardware has), "float32", "bfloat16" or "float16".
            device: Where the models run. By default `flair.device`.
            mini_batch_size: Texts in a forward pass. By default batches are sized by their number of subwords.
            max_parameters: Larger models are listed in `failures`, and their weights are not downloaded.
        """
        names = read_models(models)
        settings = read_settings(estimator, layer_aggregator, precision, device, mini_batch_size, max_parameters)
        self._rankings.append(rank_all(names, self._problem, settings))
        return self._rankings[-1]

    def build_model(self, choice: Choice) -> flair.nn.Model:
        """The task's Flair model, untrained, on fresh float32 weights. `choice` is as for `fine_tune`."""
        return handoff.build_model(self._pick(choice), self._problem)

    def trainer(self, choice: Choice) -> ModelTrainer:
        """Flair's trainer around `build_model(choice)` and a copy of the corpus. It records the ranking."""
        return handoff.build_trainer(self._pick(choice), self._problem)

    def fine_tune(self, base_path: str | os.PathLike[str], choice: Choice, **options: Any) -> handoff.FineTuneResult:
        """Fine-tune on the whole train split, on `flair.device`, and save the model for plain Flair.

        Args:
            base_path: The folder for the model and its logs.
            choice: A ranking or some of its entries (the best is taken), a model's name, or names to rank first.
            **options: Options of Flair's `ModelTrainer.fine_tune`. Each replaces the recipe's default.
        """
        check_options(options)
        folder = handoff.writable_folder(base_path)
        return handoff.fine_tune(folder, self._pick(choice), self._problem, options)

    def _pick(self, choice: Choice) -> handoff.Pick:
        if isinstance(choice, Ranking):
            return handoff.Pick(choice.best.model, choice.best.revision, choice)
        if isinstance(choice, Entry):
            ranking = next((ranking for ranking in self._rankings if choice in ranking), None)
            return handoff.Pick(choice.model, choice.revision, ranking)
        if isinstance(choice, Iterable) and not isinstance(choice, str):
            models = list(choice)
            entries = [model for model in models if isinstance(model, Entry)]
            if entries and len(entries) == len(models):  # Part of a ranking, such as ranking[:3].
                return self._pick(max(entries, key=lambda entry: entry.score))
            return self._pick(self.rank(models))
        names = read_models(choice)  # Several, for a preset.
        return handoff.Pick(names[0]) if len(names) == 1 else self._pick(self.rank(names))
