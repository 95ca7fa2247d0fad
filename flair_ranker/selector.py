"""The whole story: read a corpus, rank models on it, and hand one to Flair's trainer."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.data.sampling import check_limits
from flair_ranker.errors import whole_number
from flair_ranker.estimators import Estimator
from flair_ranker.extraction.checkpoints import LoadOptions
from flair_ranker.isolation import isolated
from flair_ranker.loading import sources_of
from flair_ranker.ranking import DataReport, Entry, Ranking
from flair_ranker.search.full import rank_all
from flair_ranker.search.roster import Model, Roster, unused_name
from flair_ranker.search.settings import read_settings
from flair_ranker.tasks.detection import task_name
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.training import handoff
from flair_ranker.training.model import check_trainable
from flair_ranker.training.recipe import check_options

Choice: TypeAlias = Ranking | Model | Iterable[Model]


class ModelSelector:
    """Ranks pretrained transformers for a labelled corpus, and fine-tunes the one you pick.

    The corpus and the global random state are left as they were.

    Args:
        corpus: A Flair `Corpus`, or a `datasets` `Dataset` or `DatasetDict`. Only its train split is ranked.
            A list of them is several tasks for one encoder.
        label_type: The labels to learn, if the corpus has several kinds. For `datasets` input, the name under which
            the trained model predicts; by default that of the label column. A list is several tasks.
        task: Such as "span_tagging", "classification" or "regression"; docs/data.md has all. Detected by default.
        dataset_downsample: Rank on this fraction of train. Fine-tuning uses all of it.
        max_examples: Rank on at most this many examples. None lifts the cap.
        seed: Fixes the sample and the fine-tuning run.
        text_column: For `datasets` input, the name or position of the texts or word lists. Detected by default.
        text_pair_column: Likewise, the second text of a pair.
        label_column: Likewise, the labels.
        language: Such as "de", for models that take a language id (XLM). Detected by default.
        trust_remote_code: Whether to run the code that some models bring with them.
    """

    def __init__(
        self,
        corpus: Any,
        label_type: str | Sequence[str] | None = None,
        *,
        task: str | None = None,
        dataset_downsample: float | None = None,
        max_examples: int | None = 2000,
        seed: int = 0,
        text_column: str | int | None = None,
        text_pair_column: str | int | None = None,
        label_column: str | int | None = None,
        language: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        task = None if task is None else task_name(task)
        seed = whole_number("seed", seed, minimum=0)
        check_limits(dataset_downsample, max_examples)
        columns = {"text_column": text_column, "text_pair_column": text_pair_column, "label_column": label_column}
        self._options = LoadOptions(language, trust_remote_code)
        problems: dict[str, Problem] = {}
        with isolated(seed, torch.device("cpu")):
            for source, loaded_for in sources_of(corpus, label_type, columns):
                name = unused_name(source.label_type, problems)
                problems[name] = Problem(
                    source, task or loaded_for, name, fraction=dataset_downsample, cap=max_examples, seed=seed
                )
        self._workload, self._roster = Workload(list(problems.values())), Roster()
        self._rankings: list[Ranking] = []

    @property
    def data(self) -> DataReport:
        """The data check: what was read, used and skipped."""
        return self._workload.report

    def rank(
        self,
        models: Model | Iterable[Model],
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
            models: Hub names (also as "name@revision"), local folders, Flair embeddings objects, or the presets
                "small", "base", "large" and "multilingual".
            estimator: "auto" (LogME), "hscore", "logme", "knn", or an object with `score(features, targets)`.
            layer_aggregator: "layermean", "lastlayer", or "bestlayer", which scores every layer.
            precision: "auto" (the fastest that the hardware has), "float32", "bfloat16" or "float16".
            device: Where the models run. By default `flair.device`.
            mini_batch_size: Texts in a forward pass. By default batches are sized by their number of subwords.
            max_parameters: Larger models are listed in `failures`, and their weights are not downloaded.
        """
        candidates = self._roster.read(models)
        settings = read_settings(estimator, layer_aggregator, precision, device, mini_batch_size, max_parameters)
        self._rankings.append(rank_all(candidates, self._workload, settings, self._options))
        return self._rankings[-1]

    def build_model(self, choice: Choice) -> flair.nn.Model:
        """The task's Flair model, untrained, on fresh float32 weights. `choice` is as for `fine_tune`."""
        return handoff.build_model(self._pick(choice), self._workload)

    def trainer(self, choice: Choice) -> ModelTrainer:
        """Flair's trainer around `build_model(choice)` and a copy of the corpus. It records the ranking."""
        return handoff.build_trainer(self._pick(choice), self._workload)

    def fine_tune(self, base_path: str | os.PathLike[str], choice: Choice, **options: Any) -> handoff.FineTuneResult:
        """Fine-tune on the whole train split, on `flair.device`, and save the model for plain Flair.

        Args:
            base_path: The folder for the model and its logs.
            choice: A ranking or some of its entries (the best is taken), a model's name, or names to rank first.
            **options: Options of Flair's `ModelTrainer.fine_tune`, or of its `train` for an embeddings object. Each
                replaces the recipe's default.
        """
        check_options(options, frozen=None)
        check_trainable(self.data)
        folder = handoff.output_folder(base_path)
        return handoff.fine_tune(folder, self._pick(choice), self._workload, options)

    def _pick(self, choice: Choice) -> handoff.Pick:
        given = list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
        entries = [model for model in given if isinstance(model, Entry)]
        if entries and len(entries) == len(given):  # A ranking, or a part of one.
            best = max(entries, key=lambda entry: entry.score)
            ranking = choice if isinstance(choice, Ranking) else next((r for r in self._rankings if best in r), None)
            return handoff.Pick(best.model, self._roster.read(best)[best.model], self._options, best.revision, ranking)
        (name, model), *others = self._roster.read(given).items()
        if others or given[0] is not choice:  # A list or a preset.
            return self._pick(self.rank(given))
        return handoff.Pick(name, model, self._options)
