"""What `transformers.pipeline(task, folder, trust_remote_code=True)` runs for the model in this folder.

The stock pipelines split words, pool subwords and cut long texts in other ways than the model was trained with.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoModel, Pipeline
from transformers.utils import cached_file

from flair_ranker.standalone.answers import Prediction
from flair_ranker.standalone.labeller import ExportedModel
from flair_ranker.standalone.network import Network
from flair_ranker.standalone.subwords import Encoding

ENCODER_FOLDER = "0_Transformer"
HEAD_FILE = "head.safetensors"
TEXT_TASKS = ("text-classification", "sentiment-analysis")
WORD_TASKS = ("token-classification", "ner")


class EncoderInSubfolder:
    """The encoder of a model of texts. With its weights at the top, transformers would give it a random head."""

    @classmethod
    def from_pretrained(cls, folder: str, *, config: Any, **options: Any) -> Any:
        encoder = AutoModel.from_pretrained(folder, **{**options, "subfolder": ENCODER_FOLDER})
        encoder.config.flair_ranker = config.flair_ranker
        return encoder


class FlairRankerPipeline(Pipeline):
    """Gives the answers of flair_ranker's `Predictor`, laid out as those of the stock pipelines."""

    _load_tokenizer = _load_processor = _load_image_processor = _load_feature_extractor = False

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        settings = model.config.flair_ranker
        encoding = Encoding(**settings["encoding"])
        tasks = WORD_TASKS if encoding.by_word else TEXT_TASKS
        if self.task not in tasks:
            raise ValueError(f"This model is for {tasks[0]!r}, and not for {self.task!r}.")
        weights = load_file(cached_file(model.name_or_path, HEAD_FILE))
        labels, width = weights["weight"].shape
        head = torch.nn.Linear(width, labels)
        head.load_state_dict(weights)
        encoder = model.base_model if encoding.by_word else model
        encoder = encoder.get_encoder() if encoder.config.is_encoder_decoder else encoder
        network = Network(encoder, head.to(self.device), encoding, offset=settings["offset"])
        tokenizer_json = Path(cached_file(model.name_or_path, "tokenizer.json")).read_text(encoding="utf-8")
        self.exported = ExportedModel(settings, tokenizer_json, network.run)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """For a string, a dict with "text" and "text_pair", or a list of either."""
        self._sanitize_parameters(**options)
        is_one_text = isinstance(inputs, str | dict)
        texts = [self.preprocess(item) for item in ([inputs] if is_one_text else inputs)]
        outputs = [self.postprocess(answer) for answer in self._forward(texts)]
        return outputs[0] if is_one_text and isinstance(outputs[0], list) else outputs

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if options:
            raise TypeError(
                f"Leave out {', '.join(options)}. This pipeline batches its texts, reads long ones and joins words "
                "into entities as the model was trained to."
            )
        return {}, {}, {}

    def preprocess(self, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        return (item["text"], item["text_pair"]) if "text_pair" in item else item["text"]

    def _forward(self, texts: list[Any]) -> list[Prediction]:
        return self.exported.predict(texts)

    def postprocess(self, answer: Prediction) -> Any:
        labeller = self.exported.labeller
        if labeller.labels_words:
            return [
                {"entity_group": s.label, "score": s.confidence, "word": s.text, "start": s.start, "end": s.end}
                for s in answer.value or ()
            ]
        if labeller.task.endswith("regression"):
            return {"label": labeller.labels[0], "score": answer.value}
        return {"label": answer.value, "score": answer.confidence}
