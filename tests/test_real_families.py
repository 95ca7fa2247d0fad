"""One real model of each family that can be had, held to what the tiny ones are. Run with: scripts/test -m families"""

import numpy as np
import pytest
from flair.data import Sentence
from flair.nn import Model

from flair_ranker import ModelSelector
from tests import tiny


@pytest.mark.families
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "sentence-transformers/all-mpnet-base-v2",
        "answerdotai/ModernBERT-base",
        "distilbert/distilgpt2",
        "google-t5/t5-small",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "FacebookAI/xlm-roberta-base",
        "facebook/bart-large-mnli",
    ],
)
def test_alignment_batching_long_input_and_reload(name, recorder, tmp_path):
    def close(first, second):
        return np.linalg.norm(first - second) < 1e-3 * np.linalg.norm(first)

    short = tiny.corpus("span_tagging", train=4).train
    selector = ModelSelector(tiny.train_only([*short, Sentence("to rome " * 300)]))
    options = {"estimator": recorder, "layer_aggregator": "lastlayer", "precision": "float32"}
    assert selector.rank(name, mini_batch_size=1, **options).best.notes == ()
    selector = ModelSelector(tiny.train_only(short))
    selector.rank(name, mini_batch_size=16, **options)
    alone, together = recorder.features
    assert len(alone) == len(together) + 600
    assert np.abs(alone).sum(axis=1).all()
    assert close(alone[: len(together)], together)

    def word_vectors(model):
        sentences = model.eval().embeddings.embed(tiny.corpus("span_tagging", train=4).train)
        return np.stack([token.embedding.numpy() for sentence in sentences for token in sentence])

    assert close(together, word_vectors(selector.build_model(name)))
    result = selector.fine_tune(tmp_path, name, max_epochs=1, mini_batch_size=2)
    trained = word_vectors(result.model)
    assert not close(together, trained)
    assert close(trained, word_vectors(Model.load(result.path)))
    result.path.unlink()
