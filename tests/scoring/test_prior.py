"""What "auto" adds to the probe."""

import numpy as np
import pytest
import torch
import transformers as hf

from flair_ranker import ModelSelector
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.scoring.prior import as_causal
from flair_ranker.scoring.scores import ModelScore, TaskScore, is_behind, paired_scores
from flair_ranker.tasks.groups import BLOCKS
from tests import tiny


def odds(score):
    return score / (1 - score)


def looks_ahead(model):
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    with torch.no_grad():
        states = encoder.eval()(input_ids=torch.tensor([[7, 8, 9, 10], [7, 8, 11, 12]])).last_hidden_state
    return not torch.allclose(states[0, :2], states[1, :2], atol=1e-7, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_model_is_causal_if_later_words_do_not_reach_earlier_ones(family, tiny_model):
    folder = tiny_model(family)
    assert Transformer(folder).look_up().is_causal != looks_ahead(hf.AutoModel.from_pretrained(folder))


@pytest.mark.parametrize(
    "config",
    [
        hf.BertConfig(vocab_size=20, is_decoder=True, **tiny.LAYERS),
        # These ignore the setting.
        hf.DistilBertConfig(vocab_size=20, is_decoder=True, dim=16, n_layers=2, n_heads=2, hidden_dim=32),
        hf.DebertaV2Config(vocab_size=20, is_decoder=True, **tiny.LAYERS),
        hf.LlamaConfig(vocab_size=20, use_bidirectional_attention=True, is_causal=False, **tiny.LAYERS),
        hf.BertGenerationConfig(vocab_size=20, **tiny.LAYERS),
        hf.XLMConfig(vocab_size=20, emb_dim=16, n_layers=1, n_heads=2, causal=True),
        hf.XLNetConfig(vocab_size=20, d_model=16, n_layer=1, n_head=2, d_inner=16),
        hf.Qwen2Config(vocab_size=20, num_key_value_heads=2, **tiny.LAYERS),
        hf.Gemma3TextConfig(vocab_size=20, num_key_value_heads=2, use_bidirectional_attention=True, **tiny.LAYERS),
    ],
    ids=lambda config: config.model_type,
)
def test_the_settings_that_turn_a_family_around_are_read(config):
    checkpoint = Transformer("any", config=config)
    assert checkpoint.is_causal != looks_ahead(hf.AutoModel.from_config(config))


def test_auto_lowers_a_decoder_alone_and_shares_the_probes_cache(tiny_model, loads):
    selector, models = ModelSelector(tiny.graded_corpus(200)), [tiny_model("gpt2"), tiny_model("bert")]
    auto, probe = (
        {entry.model: entry for entry in selector.rank(models, estimator=name, layer_aggregator="bestlayer")}
        for name in ("auto", "probe")
    )
    assert loads == models
    assert auto[models[1]] == probe[models[1]]
    own, plain = auto[models[0]], probe[models[0]]
    assert plain.score > 0.1
    assert odds(own.score) == pytest.approx(0.75 * odds(plain.score))
    assert own.score == max(own.layer_scores.values())
    # The interval of the log odds is only shifted.
    margins = [(e.interval[1] - e.score) / (e.score * (1 - e.score)) for e in (own, plain)]
    assert margins[0] == pytest.approx(margins[1])
    assert (own.measure, plain.notes) == (plain.measure, ())
    assert f"The probe gave {plain.score:.4f}." in own.notes[0]


def test_the_recorded_estimator_gives_the_same_ranking_again(tiny_model):
    selector, models = ModelSelector(tiny.graded_corpus(60)), [tiny_model("gpt2"), tiny_model("bert")]
    ranking = selector.rank(models)
    assert (ranking.estimator, selector.rank(models[1]).estimator) == ("probe+prior", "probe")
    assert selector.rank(models, estimator=ranking.estimator) == ranking


@pytest.mark.parametrize("tasks", [1, 2])
@pytest.mark.parametrize(("probed", "is_out"), [(0.52, False), (0.5, False), (0.4, True)])
def test_the_prior_orders_models_but_only_the_data_put_one_out(probed, is_out, tasks):
    def scored(score, seed):
        errors = np.random.default_rng(seed).normal(0, 0.0005, BLOCKS).tolist()
        own = dict.fromkeys("ab"[:tasks], TaskScore(score, {}, errors, 0.8))
        return ModelScore(tasks=own, parameters=0, seconds=0, precision="float32", truncated=0, notes=())

    table = paired_scores({"decoder": as_causal(scored(probed, 0)), "encoder": scored(0.5, 1)}, ())
    assert list(table) == ["encoder", "decoder"]
    assert is_behind(table["decoder"], table["encoder"]) == is_out


def test_the_prior_makes_no_winner_of_shuffled_labels(tiny_model):
    ranking = ModelSelector(tiny.graded_corpus(200, shuffled=True)).rank([tiny_model("gpt2"), tiny_model("bert")])
    assert ranking.tied == (ranking[1].model,)
    assert "better than chance" in str(ranking)
