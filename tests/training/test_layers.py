"""Models that are cut off, and heads on frozen layers."""

import pickletools
import zipfile

import pytest
import torch
import transformers
from flair.data import Sentence
from flair.embeddings import TransformerDocumentEmbeddings
from flair.nn import Model

from flair_ranker import ModelSelector
from tests import tiny


def needs_this_package(path):
    with zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    return any(str(argument).startswith("flair_ranker.") for _, argument, _ in pickletools.genops(pickled))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_cut_model_keeps_the_lower_layers_and_reloads_in_plain_flair(family, tiny_model, tmp_path):
    selector = ModelSelector(tiny.corpus("span_tagging", train=8, held_out=0), language="en")
    whole = dict(selector.build_model(tiny_model(family)).embeddings.model.named_parameters())
    cut = dict(selector.build_model(tiny_model(family), top_layer=-2).embeddings.model.named_parameters())
    assert cut.keys() < whole.keys()
    assert all(torch.equal(weight, whole[name]) for name, weight in cut.items())

    result = selector.fine_tune(tmp_path, tiny_model(family), top_layer=-2, max_epochs=1)
    assert Model.load(result.path).embeddings.model.config.num_hidden_layers == tiny.DEPTH - 1
    assert not needs_this_package(result.path)


def test_a_model_is_cut_at_the_layer_that_the_analysis_names(bert, loads):
    selector = tiny.selector("span_tagging")
    analysis = selector.analyze_layers(bert)
    for choice in (analysis, bert):
        model = selector.build_model(choice, top_layer="lowest_tied")
        assert model.embeddings.model.config.num_hidden_layers == tiny.DEPTH + analysis.lowest_tied_layer + 1
    assert len(loads) == 1


# Words and whole texts have embeddings classes of their own. A pair is read as one text.
@pytest.mark.parametrize(
    ("frozen", "task"),
    [
        (-2, "span_tagging"),
        (-2, "pair_regression"),
        ("best", "text_classification"),
        ("fixed_mix", "span_tagging"),
        ("fixed_mix", "text_classification"),
        ("trainable_mix", "span_tagging"),
        ("trainable_mix", "pair_regression"),
        ("dynamic_mix", "span_tagging"),
        ("dynamic_mix", "text_classification"),
    ],
)
def test_a_head_learns_on_frozen_layers_and_reloads(frozen, task, bert, tmp_path):
    selector = tiny.selector(task, train=64, held_out=30)
    result = selector.fine_tune(tmp_path, bert, frozen=frozen, max_epochs=4, mini_batch_size=8, use_amp=False)
    model = Model.load(result.path)
    original = transformers.AutoModel.from_pretrained(bert).state_dict()
    assert all(torch.equal(weight, original[name]) for name, weight in model.embeddings.model.state_dict().items())
    metric = model.model_card["training_parameters"]["main_evaluation_metric"]
    reloaded = model.evaluate(selector.trainer(bert).corpus.test, "y", main_evaluation_metric=metric).main_score
    assert reloaded == pytest.approx(result.test_score, abs=1e-4)
    assert reloaded > 0.5
    assert needs_this_package(result.path) == str(frozen).endswith("mix")
    if str(frozen).endswith("mix"):
        mixer = model.embeddings.mixer
        start = result.analysis.layer_weights if frozen == "fixed_mix" else dict.fromkeys([-1, -2, -3], 1 / 3)
        assert (mixer.layer_weights == pytest.approx(start, abs=1e-5)) == (frozen == "fixed_mix")
        assert frozen != "dynamic_mix" or mixer.network[-1].weight.abs().max() > 0


@pytest.mark.parametrize("family", ["bert", "bart", "t5", "xlnet"])
def test_a_mix_is_the_weighted_mean_of_normalised_layers(family, tiny_model):
    selector, sentence = tiny.selector("token_tagging"), Sentence("anna saw rome")
    weights, expected = selector.analyze_layers(tiny_model(family)).layer_weights, 0
    for layer, weight in weights.items():
        selector.build_model(tiny_model(family), frozen=layer).embeddings.embed(sentence)
        expected += weight * torch.nn.functional.layer_norm(sentence[0].embedding, [tiny.WIDTH], eps=1e-12)
        sentence.clear_embeddings()
    selector.build_model(tiny_model(family), frozen="fixed_mix").embeddings.embed(sentence)
    assert torch.allclose(sentence[0].embedding, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_layer": 2}, "-1 is the top"),
        ({"top_layer": -4}, "from -1 to -3"),
        ({"frozen": "trainable"}, "Did you mean 'trainable_mix'"),
        ({"frozen": True}, "must be a layer"),
        ({"frozen": -1, "top_layer": -2}, "not both"),
    ],
)
def test_layers_that_do_not_exist_are_refused(options, message, bert):
    with pytest.raises(ValueError, match=message):
        tiny.selector("span_tagging").build_model(bert, **options)


def test_every_output_names_the_cut_and_a_finalist_without_layers_only_fails(bert, tiny_model, tmp_path):
    selector = ModelSelector(tiny.graded_corpus(120))
    other = TransformerDocumentEmbeddings(tiny_model("bert", 1))
    result = selector.fine_tune(tmp_path, [bert, other], top_k=2, top_layer=-2, max_epochs=1)
    result.report(tmp_path / "report.html")
    assert (result.top_layer, result.model.model_card["flair_ranker"]["top_layer"]) == (-2, -2)
    assert "cut off above layer -2" in str(result)
    assert "cut off above layer -2" in (tmp_path / "report.html").read_text()
    assert "need a transformer by name" in str(result)
    assert sum(result.confusion["label"].values()) > 0  # On the dev split that was set aside.


def test_an_analysis_for_another_task_gets_a_warning_and_is_not_kept(bert, flair_log, loads):
    selector = tiny.selector("span_tagging")
    selector.build_model(tiny.selector("text_classification").analyze_layers(bert), frozen="fixed_mix")
    assert "The layer analysis was made for another task" in flair_log.text
    selector.build_model(bert, frozen="fixed_mix")
    assert len(loads) == 2


def test_several_tasks_can_learn_a_mix_but_have_no_best_layer(bert, tmp_path):
    selector = ModelSelector([tiny.corpus("span_tagging"), tiny.corpus("text_classification")], "y")
    result = selector.fine_tune(tmp_path, bert, frozen="trainable_mix", max_epochs=2)
    assert set(result.confusion) == {"y", "y_2"} == {head.label_type for head in Model.load(result.path).tasks.values()}
    with pytest.raises(ValueError, match="for one task"):
        selector.build_model(bert, top_layer="best")
