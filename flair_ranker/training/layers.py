"""Which of a model's layers training uses, and whether they change."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from flair_ranker import layer_mix
from flair_ranker.analysis.layers import analyse
from flair_ranker.budget import Budget
from flair_ranker.encoders.base import Encoder
from flair_ranker.errors import RankerValueError, did_you_mean, option
from flair_ranker.log import log
from flair_ranker.results.public import LayerAnalysis
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.tasks.task_data import TaskSet

_NAMED = {"best": "best_layer", "lowest_tied": "lowest_tied_layer"}
_FROM_ANALYSIS = (*_NAMED, layer_mix.FIXED)


@dataclass(frozen=True)
class LayerChoice:
    """By default the whole model is fine-tuned. A layer may go by name until it is `settled`."""

    top_layer: int | str = -1
    frozen: int | str | None = None
    analysis: LayerAnalysis | None = field(default=None, compare=False)

    @property
    def is_static(self) -> bool:
        """Whether a text's vectors stay the same throughout training."""
        return self.frozen not in (None, layer_mix.TRAINABLE, layer_mix.DYNAMIC)

    @property
    def output_layer(self) -> int:
        """The one that the head reads. A mix takes the place of the top layer."""
        return self.frozen if isinstance(self.frozen, int) else -1

    @property
    def needs_analysis(self) -> bool:
        return self.top_layer in _FROM_ANALYSIS or self.frozen in _FROM_ANALYSIS

    def given_by_name(self) -> list[str]:
        """The options that name a layer or a mix, and give no number, as a message spells them."""
        given = {"frozen": self.frozen, "top_layer": self.top_layer}
        return [option(name, value) for name, value in given.items() if isinstance(value, str)]

    def for_head_alone(self, depth: int, tasks: TaskSet) -> int:
        """The layer to read if fine-tuning is given up. The top ones hold less of a word's label (Liu et al. 2019)."""
        if isinstance(self.frozen, int):
            return self.frozen
        if isinstance(self.top_layer, int) and self.top_layer != -1:
            return self.top_layer
        return -1 if tasks.needs_texts else -1 - depth // 3

    def settled(self, encoder: Encoder, tasks: TaskSet, budget: Budget | None = None) -> "LayerChoice":
        """With numbers for names, from the analysis at hand or from a new one."""
        if self == LayerChoice():
            return self
        if not encoder.has_layers:
            raise RankerValueError(
                f"{option('top_layer')} and {option('frozen')} need a transformer by name, not an embeddings object."
            )
        use = self
        if self.needs_analysis:
            analysis = self.analysis or analyse(encoder, tasks[0], read_rank_options(), budget or Budget())
            for warning in analysis.warnings:
                log.warning(f"The layer analysis says: {warning}")
            numbers: dict[Any, Any] = {name: getattr(analysis, attribute) for name, attribute in _NAMED.items()}
            use = LayerChoice(
                numbers.get(self.top_layer, self.top_layer), numbers.get(self.frozen, self.frozen), analysis
            )
        for name, layer in (("top_layer", int(use.top_layer)), ("frozen", use.output_layer)):
            if layer < -encoder.depth:
                raise RankerValueError(f"{option(name)} must be a layer from -1 to -{encoder.depth}; got {layer}.")
        return use

    def load_options(self, depth: int, tasks: TaskSet) -> dict[str, Any]:
        """For `Encoder.load`. A mix that learns starts out uniform, unless there is an analysis."""
        if self.frozen is None:
            return {} if self.top_layer == -1 else {"top_layer": self.top_layer}
        options = {"layers": str(self.output_layer), "fine_tune": not self.is_static}
        if self.frozen not in layer_mix.KINDS:
            return options
        weights = dict.fromkeys(range(-depth, 0), 1 / depth) if self.analysis is None else self.analysis.layer_weights
        kind = layer_mix.LayerMixDocumentEmbeddings if tasks.needs_texts else layer_mix.LayerMixWordEmbeddings
        return options | {"kind": kind, "mix": layer_mix.mix_settings(str(self.frozen), weights)}


def read_layers(top_layer: Any, frozen: Any, *, tasks: int) -> LayerChoice:
    if top_layer is not None and frozen is not None:
        raise RankerValueError(
            f"Give {option('top_layer')} to fine-tune a shorter model, or {option('frozen')} to train only a head; "
            "not both."
        )
    for name, value, names in (("top_layer", top_layer, [*_NAMED]), ("frozen", frozen, [*_NAMED, *layer_mix.KINDS])):
        is_layer = isinstance(value, Integral) and not isinstance(value, bool) and int(value) < 0
        if not (value is None or is_layer or value in names):
            raise RankerValueError(
                f"{option(name)} must be a layer (-1 is the top, -2 the next) or one of {', '.join(map(repr, names))}; "
                f"got {value!r}.{did_you_mean(value, names)}"
            )
        if value in _FROM_ANALYSIS and tasks > 1:
            raise RankerValueError(
                f"{option(name, value)} takes a layer analysis, which is for one task. Give a number."
            )
    top_layer, frozen = (int(value) if isinstance(value, Integral) else value for value in (top_layer, frozen))
    return LayerChoice(top_layer or -1, frozen)
