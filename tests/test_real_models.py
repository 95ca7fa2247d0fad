"""Small real models from the hub, on the bundled corpus and on small parts of the public ones."""

import pytest
from flair.nn import Model

from benchmarks import speed
from benchmarks.corpora import open_corpus
from flair_ranker import ModelSelector
from flair_ranker.demo import support_tickets

pytestmark = pytest.mark.hub

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
BOTH = [MINILM, BERT_TINY]


@pytest.mark.parametrize("estimator", ["logme", "knn"])
def test_a_pretrained_model_beats_a_random_one(estimator, bert):
    ranking = ModelSelector(support_tickets()).rank([bert, MINILM], estimator=estimator)
    assert [entry.model for entry in ranking] == [MINILM, bert]
    assert (len(ranking[0].revision), ranking[1].revision) == (40, None)


# The floors are far above what guessing reaches on each.
@pytest.mark.parametrize(
    ("name", "task", "models", "floor"),
    [
        ("banking77", "text_classification", [BERT_TINY], 0.15),
        pytest.param("banking77", "text_classification", BOTH, 0.4, marks=pytest.mark.slow),
        pytest.param("wnut17", "span_tagging", BOTH, 0.05, marks=pytest.mark.slow),
        pytest.param("ud-english-ewt", "token_tagging", BOTH, 0.7, marks=pytest.mark.slow),
        pytest.param("sick", "pair_classification", BOTH, 0.65, marks=pytest.mark.slow),
        pytest.param("stsb", "pair_regression", BOTH, 0.6, marks=pytest.mark.slow),
    ],
)
def test_from_ranking_to_a_reloaded_model(name, task, models, floor, public_data, tmp_path):
    selector = ModelSelector(open_corpus(public_data, name, train=400, held_out=200))
    ranking = selector.rank(models)
    result = selector.fine_tune(tmp_path, ranking, max_epochs=3)
    reloaded = Model.load(result.path)
    evaluation = reloaded.evaluate(
        selector.trainer(ranking).corpus.test,
        gold_label_type=reloaded.label_type,
        main_evaluation_metric=reloaded.model_card["training_parameters"]["main_evaluation_metric"],
    )
    assert ranking.data.task == task
    assert evaluation.main_score == pytest.approx(result.test_score, abs=1e-4)
    assert result.test_score > floor


@pytest.mark.parametrize("aggregator", ["layermean", "bestlayer"])
def test_hscore_of_a_tagging_corpus_equals_transformer_rankers(aggregator, public_data):
    pytest.importorskip("transformer_ranker", reason="transformer-ranker is in the bench extra")
    dataset = speed.train_examples(public_data, "wnut17", 50)
    options = {"estimator": "hscore", "layer_aggregator": aggregator}
    ours = speed.run_ours(dataset, [MINILM], precision="float32", **options)
    assert ours.score == pytest.approx(speed.run_peer(dataset, [MINILM], **options).score, rel=1e-4)


# ModernBERT is within half a percent on 1,000 sentences (docs/benchmarks.md), which take too long here.
@pytest.mark.parametrize(
    ("model", "most"), [(MINILM, 0.005), pytest.param("answerdotai/ModernBERT-base", 0.01, marks=pytest.mark.slow)]
)
def test_bfloat16_moves_the_hscore_little(model, most, public_data):
    dataset = speed.train_examples(public_data, "wnut17", 400)
    exact = speed.run_ours(dataset, [model], estimator="hscore", precision="float32").score
    half = speed.run_ours(dataset, [model], estimator="hscore", precision="bfloat16").score
    assert 0 < abs(half / exact - 1) < most


def test_a_pinned_revision_is_ranked_and_built():
    selector = ModelSelector(support_tickets())
    current = selector.rank(BERT_TINY).best
    pinned = selector.rank(f"{BERT_TINY}@{current.revision}").best
    assert (pinned.score, pinned.revision) == (current.score, current.revision)
    assert selector.build_model(pinned).embeddings.base_model_name == BERT_TINY


def test_a_model_that_is_far_more_accurate_than_the_bag_of_words_gets_no_warning(public_data):
    ranking = ModelSelector(open_corpus(public_data, "banking77", train=700)["train"]).rank(MINILM, estimator="probe")
    assert ranking.best.measure > ranking.baselines[0].measure + 0.05
    assert ranking.warnings == ()
