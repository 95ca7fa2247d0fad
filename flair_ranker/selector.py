"""The whole story: read a corpus, rank models on it, and hand one to Flair's trainer."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.analysis.layers import analyse
from flair_ranker.backends.base import check_backend, open_backend
from flair_ranker.cache.store import open_cache
from flair_ranker.data.sampling import check_limits
from flair_ranker.errors import ModelError, RankerValueError, whole_number
from flair_ranker.estimators import Estimator
from flair_ranker.extraction.checkpoints import LoadOptions, look_up
from flair_ranker.extraction.hardware import choose_device, choose_precision
from flair_ranker.isolation import isolated
from flair_ranker.layer_analysis import LayerAnalysis
from flair_ranker.loading import sources_of
from flair_ranker.ranking import DataReport, Entry, Ranking
from flair_ranker.search.roster import Model, Roster, unused_name
from flair_ranker.search.run import rank_all
from flair_ranker.search.settings import Plan, Strategy, read_name, read_settings
from flair_ranker.tasks.detection import task_name
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.training import handoff
from flair_ranker.training.layers import LayerUse, read_layers
from flair_ranker.training.model import check_trainable
from flair_ranker.training.recipe import check_options
from flair_ranker.training.results import FineTuneResult
from flair_ranker.training.shortlist import Shortlist, check_shortlist, warn_if_raced

Choice: TypeAlias = Ranking | LayerAnalysis | Model | Iterable[Model]
Layer: TypeAlias = int | str | None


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
        self._analyses: dict[str, LayerAnalysis] = {}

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
        strategy: str = "auto",
        time_limit: float | None = None,
        cache: bool | str | os.PathLike[str] = True,
        backend: str = "local",
        robustness: bool = False,
    ) -> Ranking:
        """Score each model's frozen features. A model that fails is listed in `failures`, and the rest are ranked.

        Args:
            models: Hub names (also as "name@revision"), local folders, Flair embeddings objects, or the presets
                "small", "base", "large" and "multilingual".
            estimator: "probe", "hscore", "logme", "knn", or an object with `score(features, targets)`. "auto" is
                "probe+prior": the probe, with a lower score for decoders.
            layer_aggregator: "layermean", "lastlayer", "bestlayer", which scores every layer, or "scalarmix".
            precision: "auto" (the fastest that the hardware has), "float32", "bfloat16", "float16" or "int8".
            device: Where the models run. By default `flair.device`.
            mini_batch_size: Texts in a forward pass. By default batches are sized by their number of subwords.
            max_parameters: Larger models are listed in `failures`, and their weights are not downloaded.
            strategy: "full" scores every model on the whole sample. "race" drops clear losers on smaller ones.
            time_limit: Seconds after which the ranking so far is returned, with what was left undone.
            cache: A folder for finished scores, True for the user's cache folder, or False.
            backend: "local", or "ray" to run the models side by side, here or on a cluster.
            robustness: Also test each model's probe on lower-cased text, and on text with typos.
        """
        candidates = self._roster.read(models)
        settings = read_settings(estimator, layer_aggregator, mini_batch_size)
        plan = Plan(
            strategy=read_name("strategy", strategy, Strategy),
            robustness=robustness,
            time_limit=time_limit,
            max_parameters=max_parameters,
            cache=open_cache(cache),
            backend=backend,
            device=device,
            precision=precision,
        )
        self._rankings.append(rank_all(candidates, self._workload, settings, plan, self._options))
        return self._rankings[-1]

    def analyze_layers(
        self,
        model: Model,
        *,
        precision: str = "auto",
        device: str | torch.device | None = None,
        mini_batch_size: int | None = None,
    ) -> LayerAnalysis:
        """Test every layer of one model, from one forward pass. The options are those of `rank`."""
        (name, found), *others = self._roster.read(model).items()
        if others or not isinstance(found, str) or len(self._workload.problems) > 1:
            raise RankerValueError("Layers are analysed for one task, and for one transformer given by name or folder.")
        settings, chosen = read_settings("probe", "bestlayer", mini_batch_size), choose_device(device)
        settings = replace(settings, device=chosen, precision=choose_precision(precision, chosen))
        try:
            checkpoint = look_up(name, self._options, model.revision if isinstance(model, Entry) else None)
            self._analyses[name] = analyse(checkpoint, self._workload.problems[0], settings)
        except ModelError as error:
            raise ModelError(f"Cannot analyse {name!r}. {error}") from error
        return self._analyses[name]

    def build_model(self, choice: Choice, *, top_layer: Layer = None, frozen: Layer = None) -> flair.nn.Model:
        """The task's Flair model, untrained, on fresh float32 weights. The arguments are as for `fine_tune`."""
        layers = read_layers(top_layer, frozen, tasks=len(self._workload.problems))
        return handoff.build_model(self._picks(choice, layers)[0], self._workload)

    def trainer(self, choice: Choice, *, top_layer: Layer = None, frozen: Layer = None) -> ModelTrainer:
        """Flair's trainer around `build_model(choice)` and a copy of the corpus. It records the ranking."""
        layers = read_layers(top_layer, frozen, tasks=len(self._workload.problems))
        return handoff.build_trainer(self._picks(choice, layers)[0], self._workload)

    def fine_tune(
        self,
        base_path: str | os.PathLike[str],
        choice: Choice,
        *,
        top_k: int = 1,
        top_layer: Layer = None,
        frozen: Layer = None,
        backend: str = "local",
        device: str | torch.device | None = None,
        **options: Any,
    ) -> FineTuneResult:
        """Fine-tune on the whole train split, and save the model for plain Flair.

        Args:
            base_path: The folder for the model and its logs.
            choice: A ranking or some of its entries (the best is taken), a layer analysis, a model's name, or names
                to rank first.
            top_k: Train this many of the best, keep the one that does best on dev, and test only that one. The same
                call after an interruption skips those that finished.
            top_layer: Cut the model off above this layer: a number (-1 is the top), "best" or "lowest_tied".
            frozen: Train only a head, on such a layer or on a "fixed_mix", "trainable_mix" or "dynamic_mix" of all.
            backend: "local", or "ray" to train them side by side, here or on a cluster.
            device: Where to train. By default `flair.device`, or Ray's GPUs if it has any. The model comes back on
                `flair.device`, where Flair predicts.
            **options: Options of Flair's `ModelTrainer.fine_tune`, or of its `train` for an embeddings object. Each
                replaces the recipe's default.
        """
        check_options(options, frozen=None)
        check_trainable(self.data)
        check_backend(backend)
        layers = read_layers(top_layer, frozen, tasks=len(self._workload.problems))
        if whole_number("top_k", top_k, minimum=1) > 1 or backend != "local":
            check_shortlist(options)
        folder = handoff.output_folder(base_path)
        here = choose_device(device if backend == "local" else None)
        picks = self._picks(choice, layers, backend=backend, device=device)[:top_k]
        if top_k > 1 and not isinstance(choice, Ranking | list | tuple) and len(picks) == 1:
            raise RankerValueError(f"top_k={top_k} needs a ranking or several models; got one model.")
        warn_if_raced(picks)
        with isolated(self._workload.seed, here):
            if len(picks) == 1 and backend == "local":
                result = handoff.fine_tune(folder, picks[0], self._workload, options)
            else:
                shortlist = Shortlist(folder, picks, self._workload, options)
                with open_backend(backend, device) as runner:
                    result = shortlist.run(runner)
        result.model.to(flair.device)
        return result

    def _picks(self, choice: Choice, layers: LayerUse, **ranking: Any) -> list[handoff.Pick]:
        """Best first, each with the analysis of its weights if this selector has made one. `ranking` is for `rank`."""
        if isinstance(choice, LayerAnalysis):
            layers = replace(layers, analysis=choice)
            return [handoff.Pick(choice.model, choice.model, self._options, choice.revision, layers=layers)]
        picks = []
        for pick in self._chosen(choice, ranking):
            analysis = self._analyses.get(pick.name)
            fits = analysis is not None and pick.revision in (None, analysis.revision)
            picks.append(replace(pick, layers=replace(layers, analysis=analysis if fits else None)))
        return picks

    def _chosen(self, choice: Ranking | Model | Iterable[Model], options: dict[str, Any]) -> list[handoff.Pick]:
        given = list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
        entries = [model for model in given if isinstance(model, Entry)]
        if entries and len(entries) == len(given):  # A ranking, or a part of one.
            entries = sorted(dict.fromkeys(entries), key=lambda entry: (-entry.examples, -entry.score))
            rankings = [choice] if isinstance(choice, Ranking) else self._rankings
            ranking = next((ranking for ranking in rankings if entries[0] in ranking), None)
            return [
                handoff.Pick(e.model, self._roster.read(e)[e.model], self._options, e.revision, ranking, e.score)
                for e in entries
            ]
        (name, model), *others = self._roster.read(given).items()
        if others or given[0] is not choice:  # A list or a preset.
            return self._chosen(self.rank(given, **options), options)
        return [handoff.Pick(name, model, self._options)]
