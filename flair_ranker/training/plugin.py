"""Records in the training log and the model card why this model was chosen."""

from typing import Any

import flair
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.ranking import Ranking
from flair_ranker.reporting.storage import to_document
from flair_ranker.reporting.tables import printable
from flair_ranker.training.batches import SimilarLengthSampler
from flair_ranker.training.layers import LayerUse
from flair_ranker.training.results import with_layers

CARD_KEY = "flair_ranker"
CARD_VERSION = 1


class RankingPlugin(TrainerPlugin):
    """The card gets plain data only, so that the saved model loads without this package."""

    def __init__(self, model: str, ranking: Ranking | None, layers: LayerUse) -> None:
        super().__init__()
        self._model, self._ranking = model, ranking
        self._layers: dict[str, Any] = {"top_layer": layers.top_layer, "frozen": layers.frozen}

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        card = self.model.model_card  # Training has just replaced it.
        ranking = None if self._ranking is None else to_document(self._ranking)
        card[CARD_KEY] = {"version": CARD_VERSION, "model": self._model, "ranking": ranking, **self._layers}
        if isinstance(card["training_parameters"].get("sampler"), SimilarLengthSampler):
            card["training_parameters"]["sampler"] = SimilarLengthSampler.__name__

        flair.logger.info(f"flair_ranker: fine-tuning {printable(with_layers(self._model, **self._layers))}")
        for line in () if self._ranking is None else str(self._ranking).splitlines():
            flair.logger.info(line)
