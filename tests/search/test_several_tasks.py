from dataclasses import replace

import numpy as np
import pytest
from flair.data import Sentence
from flair.models import MultitaskModel
from flair.nn import Model

from flair_ranker import ModelSelector, RankerError, Ranking
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.scoring.scores import ModelScore, TaskScore, paired_scores
from tests import tiny


def two_label_types(**sizes):
    corpus = tiny.corpus("span_tagging", **sizes)
    for sentence in corpus.get_all_sentences():
        sentence.add_label("city", sentence[-1].text)
    return corpus


def test_each_task_scores_as_it_does_alone(tiny_model, tmp_path):
    corpora = [tiny.corpus(task) for task in ("token_tagging", "pair_regression", "relation_extraction")]
    models, options = (
        [tiny_model("bert"), tiny_model("roberta"), tiny_model("gpt2")],
        {"estimator": "knn", "precision": "float32"},
    )
    ranking = ModelSelector(corpora, "y").rank(models, layer_aggregator="bestlayer", **options)
    for name, corpus in zip(("y", "y_2", "y_3"), corpora, strict=True):
        alone = {e.model: e for e in ModelSelector(corpus, "y").rank(models, layer_aggregator="bestlayer", **options)}
        for entry in ranking:
            assert entry.task_scores[name] == pytest.approx(alone[entry.model].score, abs=0.02)
            assert entry.task_layer_scores[name] == pytest.approx(alone[entry.model].layer_scores, abs=0.02)
    assert [report.task for report in ranking.data.tasks] == ["token_tagging", "pair_regression", "relation_extraction"]
    assert str(ranking).splitlines()[1].split()[2:7] == ["Score", "95%", "y", "y_2", "y_3"]
    ranking.save(tmp_path / "ranking.json")
    assert Ranking.load(tmp_path / "ranking.json") == ranking


def test_no_tasks_scale_dominates_the_combined_score():
    blank = ModelScore(tasks={}, parameters=0, seconds=0, precision="float32", truncated=0, notes=())
    scores = np.random.default_rng(0).normal(size=(5, 2))

    def combined(table):
        tasks = [{task: TaskScore(score, {}, None, None) for task, score in enumerate(row)} for row in table.tolist()]
        found = paired_scores({model: replace(blank, tasks=own) for model, own in enumerate(tasks)}, ())
        return [found[model].score for model in range(len(table))]

    assert combined(scores) == pytest.approx(((scores - scores.mean(0)) / scores.std(0)).mean(1))
    assert combined(scores * [1000, 1] + [0, -7]) == pytest.approx(combined(scores))
    assert combined(scores[:1]) == [0]


def test_a_text_is_embedded_once_for_all_its_tasks(bert, monkeypatch):
    corpus, embedded, run = two_label_types(), [], TransformerExtractor._embed
    corpus = tiny.train_only([sentence for sentence in corpus.train if sentence.text.count("unusually") < 2])
    monkeypatch.setattr(
        TransformerExtractor,
        "_embed",
        lambda self, windows, selection: embedded.extend(windows) or run(self, windows, selection),
    )
    assert list(ModelSelector(corpus, ["y", "city"]).rank(bert).best.task_scores) == ["y", "city"]
    assert len(embedded) == len({sentence.text for sentence in corpus.train})


@pytest.mark.parametrize("use_amp", [False, True])
def test_the_heads_share_an_encoder_learn_and_reload(use_amp, bert, tmp_path):
    selector = ModelSelector(two_label_types(train=120), ["y", "city"])
    result = selector.fine_tune(tmp_path, [bert], max_epochs=8, learning_rate=5e-3, use_amp=use_amp)
    tagger, classifier = result.model.tasks.values()
    assert (type(result.model), tagger.embeddings) == (MultitaskModel, classifier.embeddings)
    assert min(result.dev_score, result.test_score) > 0.9
    sentence = Sentence("anna bob went to oslo")
    Model.load(result.path).predict(sentence)
    assert [label.value for name in ("y", "city") for label in sentence.get_labels(name)] == ["PER", "LOC", "oslo"]


def test_a_task_without_dev_does_not_shift_the_others(bert):
    corpora = [tiny.corpus("span_tagging", held_out=0), tiny.corpus("pair_classification")]
    trainer = ModelSelector(corpora).trainer(bert)
    assert {point.get_label("multitask_id").value for point in trainer.corpus.dev} == {"task_y_2"}
    assert trainer.model.tasks["task_y_2"].sep == " [SEP] "


def test_a_regression_head_is_refused_at_the_hand_off(bert):
    with pytest.raises(RankerError, match="regression head"):
        ModelSelector([tiny.corpus("span_tagging"), tiny.corpus("text_regression")]).build_model(bert)


@pytest.mark.parametrize(("corpora", "label_type"), [(1, ["y", "y"]), (1, []), (2, ["y"] * 3)])
def test_label_types_that_do_not_match_the_corpora_are_refused(corpora, label_type):
    with pytest.raises(RankerError, match="label_type"):
        ModelSelector([tiny.corpus("span_tagging")] * corpora, label_type)
