"""What calls return, as plain frozen data. `public.py` adds the methods that show and save it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, overload

NO_LABEL = "O"  # In a confusion matrix, as in Flair.
OUT_OF_FOLD = "cross_validation"  # The `method` of an evaluation, beside "dev" and "test".
METRIC_NAMES = {"accuracy": "accuracy", "micro_f1": "micro F1", "macro_f1": "macro F1", "rmse": "RMSE", "mae": "MAE"}
METRIC_NAMES |= {"pearson": "Pearson's r", "spearman": "Spearman's rho"}


@dataclass(frozen=True, kw_only=True)
class DataReport:
    """What was read, used and skipped.

    Attributes:
        task: The task, such as "span_tagging".
        label_type: The label type that was ranked for, and that a trained model predicts.
        examples: Rows in each split, skipped ones included.
        used: Train examples in the sample. In a ranking, the most that a model was scored on.
        labels: The count of each class in train. A span counts once. Empty for regression.
        rare: The classes with fewer than five examples in train.
        skipped: Train rows left out, by reason.
        duplicates: Train examples whose text repeats an earlier one, or nearly so.
        near_duplicates: Those among them that differ from it in more than case, spacing and punctuation.
        leaked: For dev and test, the examples whose text, or a near-copy of it, is in train.
        words: The "min", "median", "p95" and "max" length of the train texts, counted at spaces.
        seed: The seed of the sample.
        detected: How the input was read.
        warnings: What deserves a look in the data.
        tasks: With several tasks, the report of each. The counts above are then their sums.
    """

    task: str
    label_type: str
    examples: dict[str, int] = field(hash=False)
    used: int
    labels: dict[str, int] = field(hash=False)
    rare: dict[str, int] = field(hash=False)
    skipped: dict[str, int] = field(hash=False)
    duplicates: int
    leaked: dict[str, int] = field(hash=False)
    words: dict[str, int] = field(hash=False)
    seed: int
    detected: tuple[str, ...]
    warnings: tuple[str, ...]
    tasks: tuple["DataReport", ...] = ()
    near_duplicates: int = 0


def merge_reports(parts: Sequence[DataReport]) -> DataReport:
    """For several tasks, the sums over their reports, which are kept whole in `tasks`."""
    if len(parts) == 1:
        return parts[0]

    def summed(field: str) -> dict[str, int]:
        total: Counter[str] = Counter()
        for part in parts:
            total.update(getattr(part, field))
        return dict(total)

    return DataReport(
        task="multitask",
        label_type=" + ".join(part.label_type for part in parts),
        examples=summed("examples"),
        used=sum(part.used for part in parts),
        labels={},
        rare={},
        skipped=summed("skipped"),
        duplicates=sum(part.duplicates for part in parts),
        near_duplicates=sum(part.near_duplicates for part in parts),
        leaked=summed("leaked"),
        words={},
        seed=parts[0].seed,
        detected=(),
        warnings=tuple(f"{part.label_type}: {warning}" for part in parts for warning in part.warnings),
        tasks=tuple(parts),
    )


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One model's result.

    Attributes:
        model: The name as it was given.
        score: Higher is better. Comparable only within one ranking. See `own_score`.
        interval: The 95% interval of the score, for the luck of the sample. None if the user's own estimator fails on
            parts of the sample.
        measure: From the probe, the task's own measure, such as accuracy or span F1. Otherwise None.
        examples: Those that the model was scored on. In a race, they are fewer for a model that stopped early.
        layer_scores: The score of each layer that was scored alone; -1 is the top layer.
        best_layer: The layer that gave the score with "bestlayer", otherwise None.
        layer_weights: With "scalarmix", the learned weight of each layer.
        uniform_score: With "scalarmix", the score of equal weights on the same held-out folds.
        robustness: On request, the probe's measure on held-out text that is "clean", "lowercase" and with "typos".
        task_scores: With several tasks, the score of each by label type. `score` then combines them.
        task_measures: With several tasks, the `measure` of each.
        task_layer_scores: With several tasks, the `layer_scores` of each.
        parameters: The number of weights.
        seconds: Time to load, embed and score.
        cached: Whether the score came from the cache. `seconds` is then that of the first time.
        precision: The precision that gave the score.
        revision: The hub commit of the weights, or None for a local folder.
        truncated: The share of the sample's texts that were cut at the model's length limit.
        notes: Anything unusual that happened.
        latency_ms: The median time for one text on its own. None for a cached score from another machine.
        frozen_score: With strategy="trial", the score of the frozen features. `score` then weighs it with the trial's.
        trial_score: The ranking's `trial_metric` after a brief training. None for a model that had no trial.
        licence: As the hub spells it, or None if it is not known.
        own_score: For a model that stopped before others, the score on its own `examples`. `score` is then carried
            forward to theirs, from how it compared with the leader on the examples that both saw.
    """

    model: str
    score: float
    interval: tuple[float, float] | None
    measure: float | None
    examples: int
    layer_scores: dict[int, float] = field(hash=False)
    best_layer: int | None
    layer_weights: dict[int, float] = field(hash=False)
    uniform_score: float | None
    robustness: dict[str, float] = field(hash=False)
    task_scores: dict[str, float] = field(hash=False)
    task_measures: dict[str, float] = field(hash=False)
    task_layer_scores: dict[str, dict[int, float]] = field(hash=False)
    parameters: int
    seconds: float
    cached: bool = field(compare=False)
    precision: str
    revision: str | None
    truncated: float
    notes: tuple[str, ...]
    latency_ms: float | None = field(default=None, compare=False)
    licence: str | None = None
    frozen_score: float | None = None
    trial_score: float | None = None
    own_score: float | None = None


def comparable_groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The entries whose scores compare, best first. Only a race that was saved before version 3 has several groups."""
    if any(entry.own_score is not None for entry in entries):
        groups = [list(entries)]
    else:
        sizes = sorted({entry.examples for entry in entries}, reverse=True)
        groups = [[entry for entry in entries if entry.examples == size] for size in sizes]
    return [sorted(group, key=lambda entry: -entry.score) for group in groups]


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A model that could not be scored, and why."""

    model: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What the probe reaches on a bag of words. `metric` names what `measure` is, here and in the entries."""

    label_type: str
    score: float
    metric: str
    measure: float


@dataclass(frozen=True, kw_only=True, repr=False)
class RankingRecord(Sequence[Entry]):
    """A sequence of entries, best first, with the settings and data behind them.

    Attributes:
        tied: The other models that are too close to the best to call.
        baselines: With the probe, one for each task.
        warnings: Reasons to doubt the order, and what a time limit left undone.
    """

    entries: tuple[Entry, ...]
    failures: tuple[Failure, ...]
    tied: tuple[str, ...]
    baselines: tuple[Baseline, ...]
    warnings: tuple[str, ...]
    estimator: str
    layer_aggregator: str
    strategy: str
    precision: str
    device: str
    data: DataReport
    versions: dict[str, str] = field(hash=False)
    segment_ids: bool = False
    trial_metric: str | None = None

    @property
    def best(self) -> Entry:
        """The first entry."""
        return self.entries[0]

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Entry, ...]: ...
    def __getitem__(self, index: int | slice) -> Entry | tuple[Entry, ...]:
        return self.entries[index]

    def __len__(self) -> int:
        return len(self.entries)


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One layer's results. Higher is better, except for `description_length` and `anisotropy`.

    Attributes:
        layer: -1 is the top. In a model of N layers, -N-1 is the embedding layer.
        hscore: None for regression.
        interval: The 95% interval of `probe`.
        measure: The task's own measure, from the probe.
        selectivity: The probe's score less its score on a control task, which gives each word type a random label.
        description_length: Bits for each label, in an online code that learns from this layer.
        compression: How many times shorter that code is than one that learns only the labels' frequencies.
        anisotropy: The mean cosine between vectors from different texts.
        class_scores: The probe's score for each class with at least five rows.
    """

    layer: int
    hscore: float | None
    logme: float
    knn: float
    probe: float
    interval: tuple[float, float]
    measure: float
    selectivity: float
    description_length: float
    compression: float
    anisotropy: float
    class_scores: dict[str, float] = field(hash=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerAnalysisRecord:
    """Where in a model a task lives.

    Attributes:
        layers: From the top down to the embedding layer.
        metric: What each layer's `measure` is.
        best_layer: By the probe. The embedding layer is a baseline, and is never chosen.
        lowest_tied_layer: The lowest layer that is too close to the best to call, or the best itself. It is -1 if no
            layer beats chance.
        class_layers: The best layer for each class.
        agreement: Spearman's correlation over the layers between each two scores. None if one is constant.
        cka: Linear centred kernel alignment between each two layers, in the order of `layers`.
        layer_weights: The scalar mix that suits the task.
        mix_score: The probe's score with learned weights, on halves of the sample that they were not learned on.
        uniform_score: The same with equal weights.
    """

    model: str
    revision: str | None
    layers: tuple[Layer, ...]
    metric: str
    best_layer: int
    lowest_tied_layer: int
    class_layers: dict[str, int] = field(hash=False)
    agreement: dict[str, dict[str, float | None]] = field(hash=False)
    cka: tuple[tuple[float, ...], ...]
    layer_weights: dict[int, float] = field(hash=False)
    mix_score: float
    uniform_score: float
    warnings: tuple[str, ...]
    precision: str
    device: str
    seconds: float
    data: DataReport
    versions: dict[str, str] = field(hash=False)


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """An example whose label a model that never saw it would change.

    Attributes:
        row: Its position in train, from 0. Rows that were skipped count too.
        where: As the user finds it, such as "line 7 of train.csv".
        label: A class, a number or a tuple of labels. For a tagger, the class of `words`, or "O" for none.
        suggested: In the same form.
        confidence: A rough chance that the label is wrong.
        reason: "wrong label"; for spans "missed span", "extra span", "wrong type" or "wrong edge"; or "differs from
            a copy" for a text that is listed only because its copy has another label.
        words: For a tagger, those in question.
        suggested_words: For spans, those that `suggested` is for.
        word_range: The first word of both, from 0, and the first after them.
        others: Further suspect places in the same sentence.
    """

    row: int
    where: str
    text: str
    text_pair: str | None = None
    label: str | float | tuple[str, ...]
    suggested: str | float | tuple[str, ...]
    confidence: float
    reason: str = "wrong label"
    words: str | None = None
    suggested_words: str | None = None
    word_range: tuple[int, int] | None = None
    others: tuple["Suspect", ...] = ()


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """The probe's held-out score after learning from so many examples, with its 95% interval."""

    examples: int
    score: float
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class LearningCurve:
    """Whether more labels would help.

    Attributes:
        metric: What the scores are.
        points: Measured, the smallest sample first.
        forecast: For twice the examples of train.
        gain: What that adds to the score with all of train. `gain_interval` is its 95% interval.
        classes: Those that need more labels most, the neediest first.
    """

    metric: str
    points: tuple[CurvePoint, ...]
    forecast: CurvePoint
    gain: float
    gain_interval: tuple[float, float]
    classes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class ReviewRecord:
    """Which labels of train look wrong, and whether more labels would help.

    Attributes:
        model: The one whose frozen features were used.
        examples: How many were reviewed: all that are usable.
        suspects: Most suspect first. Copies of a text with different labels follow each other.
        worth_a_look: How many of the first suspects are.
    """

    model: str
    revision: str | None
    examples: int
    suspects: tuple[Suspect, ...]
    worth_a_look: int
    learning_curve: LearningCurve
    warnings: tuple[str, ...]
    precision: str
    device: str
    seconds: float
    data: DataReport
    versions: dict[str, str] = field(hash=False)


class Mistake(NamedTuple):
    """A trained model's wrong answer, spelled out for reading. A number or an omission has no confidence."""

    text: str
    label: str
    predicted: str
    confidence: float | None


class Coverage(NamedTuple):
    """The share of the texts that are answered with at least this confidence, and their score, if any."""

    min_confidence: float
    share: float
    score: float | None


@dataclass(frozen=True, kw_only=True)
class EvaluationRecord:
    """How a trained model does on labelled examples.

    Attributes:
        metric: What `score` is: a key of `scores`. With several tasks, every figure is the mean over them.
        interval: The 95% interval of the score, for the luck of the examples.
        baseline: The score of always predicting the most frequent class or the mean, or of marking no span.
        scores: Every metric of the task.
        confusion: By label type, the count of each (true, predicted) class.
        no_label: What stands for no label in `confusion`: "O", or "" where a class is called "O".
        unseen: The count of each true class that the model was not trained on.
        unreachable: The true spans that no tagging of the model's words can give. They count as missed.
        calibration_error: How far the confidence of a class or a span is from its chance to be right, on average.
        coverage: For a classifier with one class for each text: what is left at some values of `min_confidence`.
        mistakes: The most confident ones, up to 20.
        has_doubtful_labels: Whether so many confident answers contradict their labels that a review is advised.
        method: "test", "dev" or "cross_validation".
        split: The one that was scored, or None for data that has only one.
        warnings: Reasons to doubt the model.
    """

    metric: str
    score: float
    interval: tuple[float, float]
    baseline: float
    scores: dict[str, float] = field(hash=False)
    examples: int
    confusion: Mapping[str, Mapping[tuple[str, str], int]] = field(repr=False, hash=False)
    no_label: str = field(default=NO_LABEL, repr=False)
    unseen: dict[str, int] = field(default_factory=dict, hash=False)
    unreachable: int = 0
    calibration_error: float | None = None
    coverage: tuple[Coverage, ...] = field(default=(), repr=False)
    mistakes: tuple[Mistake, ...] = field(default=(), repr=False)
    has_doubtful_labels: bool = False
    method: str = "test"
    split: str | None = None
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LabelledFile:
    """What `predict_file` wrote. `output` is None for a stream."""

    output: Path | None
    rows: int
    columns: tuple[str, ...]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """How an int8 export compares with the float32 model.

    Attributes:
        texts: How many texts were compared.
        held_out: Whether they are held-out texts from the base path. Otherwise they are train texts or built-in ones.
        agreement: The share of the labels that are the same.
        metric: That of the two scores. All three are None unless the texts are held out.
        layers: How many layers could be quantised.
        float32_layers: The names of those that were too sensitive, and stay in float32.
    """

    texts: int
    held_out: bool
    agreement: float
    metric: str | None
    score: float | None
    float32_score: float | None
    layers: int
    float32_layers: tuple[str, ...]

    def __str__(self) -> str:
        kind = "held-out texts" if self.held_out else "texts"
        text = (
            f"It has int8 weights in {self.layers - len(self.float32_layers)} of {self.layers} layers. On "
            f"{self.texts:,} {kind}, {self.agreement:.1%} of its labels are those of the float32 model"
        )
        if self.metric is None:
            return f"{text}."
        return f"{text}, and its {METRIC_NAMES[self.metric]} is {self.score:.3f} against {self.float32_score:.3f}."


@dataclass(frozen=True, kw_only=True)
class Export:
    """What `export` wrote.

    Attributes:
        library: The one that runs it.
        pooling: Over the subwords of a word or of a text.
        difference: The largest between the copy's logits and the model's, on the trial texts.
        quantization: None unless the export is quantised.
    """

    folder: Path
    task: str
    library: str
    pooling: str
    files: tuple[str, ...]
    difference: float
    warnings: tuple[str, ...] = ()
    quantization: Quantization | None = None


@dataclass(frozen=True, kw_only=True)
class Finalist:
    """One model of a shortlist.

    Attributes:
        model: The name of the pretrained model.
        estimate: Its score in the ranking.
        dev_score: None if its training failed, or its predictions have no correlation.
        learning_rate: That of the run that counted: lower than the first if that one diverged.
        top_layer: With `frozen`, as in the result.
        resumed: Whether it was finished by an earlier call.
        failure: Why it could not be trained, or None.
    """

    model: str
    estimate: float
    dev_score: float | None = None
    learning_rate: float | None = None
    top_layer: int = -1
    frozen: int | str | None = None
    resumed: bool = False
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class FineTuneRecord:
    """The outcome of a training run.

    Attributes:
        model: The trained Flair model.
        predictor: A `Predictor` around it, whose answers the scores are of.
        base_model: The name of the pretrained model that it started from.
        path: The saved model, or None if saving was turned off.
        metric: What the two scores measure.
        dev_score: None if there is no dev split, or it was trained on.
        test_score: None if there is no test split, or it was trained on.
        learning_rate: That of the run that counted: lower than the first if that one diverged.
        top_layer: The layer above which the model was cut off. -1 is the whole model.
        frozen: The layer or the kind of mix on which only a head was trained, or None.
        head_score: What a head on frozen features scores on the examples of `evaluation`. Only with few labels.
        evaluation: On test, on dev or out of fold: the interval, the baseline and every metric.
        confusion: That of `evaluation`.
        warnings: Reasons to doubt the model.
        resumed: Whether the run went on from a checkpoint.
        steps: Of the optimizer.
        train_examples: By label type, how many examples of the train split it was given.
        seconds: With a time budget, where the time went. "downloads" do not count against it.
        reason: With a time budget, why this model was chosen.
        head_only: Whether the pretrained weights stayed as they were.
        interrupted: Whether Ctrl-C ended training early. The model is then saved and evaluated as it is.
        finalists: With `top_k` above 1, the models that were trained, in the ranking's order.
        ranking: The ranking behind the choice, or None for a model given by name.
        analysis: The layer analysis that was given or made, if any.
    """

    model: Any = field(repr=False)
    predictor: Any = field(default=None, repr=False, compare=False)
    base_model: str
    path: Path | None
    metric: str
    dev_score: float | None
    test_score: float | None
    learning_rate: float
    top_layer: int
    frozen: int | str | None
    confusion: Mapping[str, Mapping[tuple[str, str], int]] = field(repr=False)
    interrupted: bool
    evaluation: EvaluationRecord | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    resumed: bool = False
    head_only: bool = False
    head_score: float | None = None
    steps: int | None = None
    train_examples: Mapping[str, int] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    reason: str | None = None
    finalists: tuple[Finalist, ...] = ()
    ranking: RankingRecord | None = field(repr=False)
    analysis: LayerAnalysisRecord | None = field(repr=False)
    data: DataReport = field(repr=False)
    versions: dict[str, str] = field(repr=False)
