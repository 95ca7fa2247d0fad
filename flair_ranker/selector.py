"""The whole story: read a corpus, rank models on it, and hand one to Flair's trainer.

Each method reads its options and makes one call: to `search.ranking`, `analysis.layers`, `review.run`,
`training.building` or `search.winner`.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flair
import torch
from flair.embeddings import Embeddings
from flair.trainers import ModelTrainer
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.analysis.layers import analyse
from flair_ranker.budget import Budget
from flair_ranker.data.names import unused_name
from flair_ranker.data.sampling import check_limits
from flair_ranker.data.tables.roles import Chosen
from flair_ranker.encoders.registry import Model, Registry
from flair_ranker.errors import ModelError, RankerValueError, option, whole_number
from flair_ranker.estimators import Estimator
from flair_ranker.isolation import isolated
from flair_ranker.loading import sources_of
from flair_ranker.log import concise_log
from flair_ranker.results.plan import Plan
from flair_ranker.results.public import FineTuneResult, LayerAnalysis, Ranking, Review
from flair_ranker.results.records import DataReport
from flair_ranker.review.run import review, reviewable
from flair_ranker.review.table import checked_table, write_table
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.search.choices import RANK_OPTIONS, Choice, Choices, is_ranked, listed
from flair_ranker.search.planning import plan
from flair_ranker.search.ranking import rank
from flair_ranker.search.winner import fine_tune_winner
from flair_ranker.tasks.detection import task_name
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.training import building
from flair_ranker.training.base_path import open_base_path
from flair_ranker.training.building import Candidate
from flair_ranker.training.options import read_train_options


class ModelSelector:
    """Ranks pretrained transformers for a labelled corpus, and fine-tunes the one you pick.

    The corpus and the global random state are left as they were.

    Args:
        corpus: A path, a DataFrame, a Flair `Corpus`, or a `datasets` `Dataset` or `DatasetDict`. Only its train split
            is ranked. A list of them is several tasks for one encoder.
        label_type: The labels to learn, if the corpus has several kinds. For a table, the name under which
            the trained model predicts; by default that of the label column. A list is several tasks.
        task: Such as "span_tagging", "classification" or "regression"; docs/data.md has all. Detected by default.
        metric: What a trained model is judged by, such as "accuracy" or "macro_f1". By default the task's usual one.
        dataset_downsample: Rank on this fraction of train. Fine-tuning uses all of it.
        max_examples: Rank on at most this many examples. None lifts the cap.
        seed: Fixes the sample and the fine-tuning run.
        text_column: For a table, the name or position of the texts or word lists. The texts of a list of columns are
            joined. Detected by default.
        text_pair_column: The second text of a pair.
        label_column: The labels.
        group_column: Rows with the same value there, such as those of one customer, are held out together. Detected by
            default. False is none.
        language: Such as "de", for the "auto" pool and for models that take a language id (XLM). Detected by default.
        trust_remote_code: Whether to run the code that some models bring with them.
        segment_ids: For pairs, tell the model where the second text starts. The saved model then needs this package.
            By default only a cross-encoder is told.
    """

    def __init__(
        self,
        corpus: Any,
        label_type: str | Sequence[str] | None = None,
        *,
        task: str | None = None,
        metric: str | None = None,
        dataset_downsample: float | None = None,
        max_examples: int | None = 2000,
        seed: int = 0,
        text_column: str | int | Sequence[str | int] | None = None,
        text_pair_column: str | int | None = None,
        label_column: str | int | None = None,
        group_column: str | int | None = None,
        language: str | None = None,
        trust_remote_code: bool = False,
        segment_ids: bool | None = None,
    ) -> None:
        task = None if task is None else task_name(task)
        seed = whole_number("seed", seed, minimum=0)
        check_limits(dataset_downsample, max_examples)
        columns = Chosen(text_column, text_pair_column, label_column, group_column)
        registry = Registry(language, trust_remote_code, segment_ids)
        tasks: dict[str, TaskData] = {}
        with isolated(seed, torch.device("cpu")):
            for source, loaded_for in sources_of(corpus, label_type, task, columns):
                name = unused_name(source.label_type, tasks)
                tasks[name] = TaskData(
                    source,
                    task or loaded_for,
                    name,
                    fraction=dataset_downsample,
                    cap=max_examples,
                    seed=seed,
                    metric=metric,
                )
        self._tasks = TaskSet(tasks.values())
        if segment_ids and not self._tasks.has_pairs:
            raise RankerValueError(f"{option('segment_ids')} is for pairs of texts, and this is {self.data.task}.")
        self._choices = Choices(registry, self._tasks)

    @property
    def data(self) -> DataReport:
        """The data check: what was read, used and skipped."""
        return self._tasks.report

    def plan(
        self,
        models: Model | Iterable[Model] = "auto",
        *,
        precision: str = "auto",
        device: str | torch.device | None = None,
        max_parameters: int | None = None,
        max_latency_ms: float | None = None,
        licences: Iterable[str] | None = None,
    ) -> Plan:
        """What `rank` would download and run, and the time and memory to rank and to train. No weights are loaded."""
        options = read_rank_options(
            precision=precision,
            device=device,
            max_parameters=max_parameters,
            max_latency_ms=max_latency_ms,
            licences=licences,
        )
        return plan(self._choices.encoders(models, device, options), self._tasks, options, self._choices.language)

    def rank(
        self,
        models: Model | Iterable[Model] = "auto",
        *,
        estimator: str | Estimator = "auto",
        layer_aggregator: str = "layermean",
        precision: str = "auto",
        device: str | torch.device | None = None,
        mini_batch_size: int | None = None,
        max_parameters: int | None = None,
        max_latency_ms: float | None = None,
        licences: Iterable[str] | None = None,
        strategy: str | Sequence[str] = "auto",
        time_limit: float | None = None,
        cache: bool | str | os.PathLike[str] = True,
        backend: str = "local",
        robustness: bool = False,
    ) -> Ranking:
        """Score each model's frozen features. A model that fails is listed in `failures`, and the rest are ranked.

        Args:
            models: Hub names (also as "name@revision"), local folders, Flair embeddings objects, presets such as
                "small" or "german", or "auto" for a pool that suits the corpus and the hardware.
            estimator: "probe", "hscore", "logme", "knn", or an object with `score(features, targets)`. "auto" is
                "probe+prior": the probe, with a lower score for decoders.
            layer_aggregator: "layermean", "lastlayer", "bestlayer", which scores every layer, or "scalarmix".
            precision: "auto" (the fastest that the hardware has), "float32", "bfloat16", "float16" or "int8".
            device: Where the models run. By default `flair.device`.
            mini_batch_size: Texts in a forward pass. By default batches are sized by their number of subwords.
            max_parameters: Larger models are listed in `failures`, and their weights are not downloaded.
            max_latency_ms: Likewise models that take longer for one of the corpus's texts on this machine.
            licences: Likewise models with another licence or an unknown one. Such as ["apache-2.0", "mit"].
            strategy: "race" gives a model more examples only while they could change the pick, and is what "auto"
                does with the default estimator on a CPU. "full" scores every model on the whole sample. "trial" also
                trains the contenders briefly, and ["race", "trial"] does so after a race.
            time_limit: Seconds after which the ranking so far is returned, with what was left undone.
            cache: A folder for finished scores, True for the user's cache folder, or False.
            backend: "local", or "ray" to run the models side by side, here or on a cluster.
            robustness: Also test each model's probe on lower-cased text, and on text with typos.
        """
        options = read_rank_options(
            estimator=estimator,
            layer_aggregator=layer_aggregator,
            precision=precision,
            device=device,
            mini_batch_size=mini_batch_size,
            max_parameters=max_parameters,
            max_latency_ms=max_latency_ms,
            licences=licences,
            strategy=strategy,
            time_limit=time_limit,
            cache=cache,
            backend=backend,
            robustness=robustness,
        )
        ranking = rank(
            self._choices.encoders(models, device, options), self._tasks, options, lambda: self._choices.language
        )
        self._choices.rankings.append(ranking)
        return ranking

    def analyze_layers(
        self,
        model: Model,
        *,
        precision: str = "auto",
        device: str | torch.device | None = None,
        mini_batch_size: int | None = None,
    ) -> LayerAnalysis:
        """Test every layer of one model, from one forward pass. The options are those of `rank`."""
        (name, encoder), *others = self._choices.encoders(model, device).items()
        if others or not encoder.has_layers or len(self._tasks) > 1:
            raise RankerValueError("Layers are analysed for one task, and for one transformer given by name or folder.")
        options = read_rank_options(
            strategy="full", precision=precision, device=device, mini_batch_size=mini_batch_size
        )
        try:
            encoder = encoder.look_up(needs_words=self._tasks.needs_words)
            self._choices.analyses[name] = analyse(encoder, self._tasks[0], options, Budget())
        except ModelError as error:
            raise ModelError(f"Cannot analyse {name!r}. {error}") from error
        return self._choices.analyses[name]

    def review(
        self,
        model: Choice = "auto",
        *,
        output: str | os.PathLike[str] | None = None,
        precision: str = "auto",
        device: str | torch.device | None = None,
        mini_batch_size: int | None = None,
    ) -> Review:
        """List the labels of train that look wrong, and say whether more labels would help. Nothing is fine-tuned.

        Args:
            model: The one that embeds all of train. Of a ranking the best is taken, and several are ranked first.
            output: Also write the suspects to this .csv, .tsv, .jsonl or .xlsx file, for a person to correct.
            precision: As for `rank`, like the other options.
        """
        running: dict[str, Any] = {"precision": precision, "device": device, "mini_batch_size": mini_batch_size}
        options = read_rank_options(strategy="full", **running)
        table = None if output is None else checked_table(output)
        data = reviewable(self._tasks)
        encoder = self._best(model, running).encoder
        try:
            reviewed = review(encoder.look_up(needs_words=self._tasks.needs_words), data, options)
        except ModelError as error:
            raise ModelError(f"Cannot review with {encoder.name!r}. {error}") from error
        if table is not None:
            write_table(reviewed, table)
        return reviewed

    def build_model(
        self,
        choice: Choice,
        *,
        top_layer: int | str | None = None,
        frozen: int | str | None = None,
        embeddings_options: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
    ) -> flair.nn.Model:
        """The task's Flair model, untrained, on fresh float32 weights. The arguments are as for `fine_tune`."""
        options = {"embeddings_options": embeddings_options, "model_options": model_options}
        return building.build(self._best(choice, top_layer=top_layer, frozen=frozen, **options), self._tasks).model

    def trainer(
        self,
        choice: Choice,
        *,
        top_layer: int | str | None = None,
        frozen: int | str | None = None,
        embeddings_options: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
    ) -> ModelTrainer:
        """Flair's trainer around `build_model(choice)` and a copy of the corpus. It records the ranking."""
        options = {"embeddings_options": embeddings_options, "model_options": model_options}
        return building.build_trainer(self._best(choice, top_layer=top_layer, frozen=frozen, **options), self._tasks)

    def embeddings(self, choice: Choice, **options: Any) -> Embeddings:
        """The winner as Flair embeddings for a model of your own: the weights that were ranked, with our fixes.

        `options` are those of Flair's `TransformerEmbeddings`, such as `use_context=True`.
        """
        return building.build_embeddings(self._best(choice, embeddings_options=options), self._tasks)

    def plugin(self, choice: Choice) -> TrainerPlugin:
        """For the `plugins` of a `ModelTrainer` of your own. It records the ranking in the log and the model card."""
        return building.ranking_plugin(self._best(choice), self._tasks)

    def fine_tune(
        self,
        base_path: str | os.PathLike[str],
        choice: Choice = "auto",
        *,
        time_budget: float | None = None,
        folds: int | None = None,
        top_k: int = 1,
        top_layer: int | str | None = None,
        frozen: int | str | None = None,
        backend: str = "local",
        device: str | torch.device | None = None,
        embeddings_options: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
        save_ranking: str | os.PathLike[str] | None = None,
        verbose: bool = False,
        **options: Any,
    ) -> FineTuneResult:
        """Fine-tune on the whole train split, and save the model for plain Flair.

        Args:
            base_path: The folder for the model and its logs. The same call after a kill goes on from its checkpoint.
            choice: A ranking or some of its entries (the best is taken), a layer analysis, a model's name, or names
                to rank first.
            time_budget: Seconds for the whole call, downloads aside. It ranks and trains what there is time for.
            folds: Cross-validate in this many, or with 0 not at all. By default a small corpus is cross-validated if it
                lacks held-out examples for a score or for calibration.
            top_k: Train this many of the best, keep the one that does best on dev, and test only that one. The same
                call after an interruption skips those that finished.
            top_layer: Cut the model off above this layer: a number (-1 is the top), "best" or "lowest_tied".
            frozen: Train only a head, on such a layer or on a "fixed_mix", "trainable_mix" or "dynamic_mix" of all.
            backend: "local", or "ray" to train them side by side, here or on a cluster.
            device: Where to train. By default `flair.device`, or Ray's GPUs if it has any. The model comes back on
                `flair.device`, where Flair predicts.
            embeddings_options: Keyword arguments for Flair's `TransformerEmbeddings`, such as `use_context`.
            model_options: Likewise for the task's model class, such as `use_crf`. `loss_weights` may be "balanced".
            save_ranking: A file for the ranking, which is written before training starts.
            verbose: Show Flair's whole log, which training.log always has.
            **options: Options of Flair's `ModelTrainer.fine_tune`, or of its `train` for an embeddings object. Each
                replaces the recipe's default. Where `choice` is still to be ranked, also those of `rank`, such as
                `strategy`, `max_latency_ms` and `licences`.
        """
        budget = Budget.from_option("time_budget", time_budget)
        for_ranking = {name: options.pop(name) for name in RANK_OPTIONS if name in options}
        training = read_train_options(
            self._tasks,
            budget,
            embeddings_options=embeddings_options,
            model_options=model_options,
            folds=folds,
            top_k=top_k,
            top_layer=top_layer,
            frozen=frozen,
            backend=backend,
            device=device,
            **options,
        )
        choice = listed(choice)
        request = self._choices.rank_request(choice, for_ranking, save_ranking, training, budget)
        with concise_log(verbose=verbose), open_base_path(base_path) as base:
            if request is None:
                candidates = self._choices.in_order(choice, training)
            else:
                encoders = self._choices.encoders(choice, training.device, request.options)
                candidates = {name: self._choices.candidate(encoder, training) for name, encoder in encoders.items()}
            if top_k > 1 and len(candidates) == 1 and not isinstance(choice, Ranking | list):
                raise RankerValueError(f"{option('top_k', top_k)} needs a ranking or several models; got one model.")
            result = fine_tune_winner(base, candidates, self._tasks, training, budget, request)
        if request is not None and result.ranking is not None:
            self._choices.rankings.append(result.ranking)
        return result

    def _best(self, choice: Choice, running: Mapping[str, Any] | None = None, **options: Any) -> Candidate:
        """The winner of `choice`. Several models are ranked first, with the `running` options of `rank`."""
        training = read_train_options(self._tasks, **options)
        choice = listed(choice)
        if not is_ranked(choice) and self._choices.is_several(choice, training):
            choice = self.rank(choice, **(running or {}))
        return next(iter(self._choices.in_order(choice, training).values()))
