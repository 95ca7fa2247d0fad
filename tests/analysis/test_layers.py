import json
import random

import pytest
import torch

from flair_ranker import ModelSelector
from flair_ranker.cli.main import main
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.scoring.robustness import with_typos
from tests import tiny

EXACT = {"precision": "float32"}


@pytest.mark.parametrize("family", ["roberta", "xlnet", "xlm", "t5", "modernbert", "gpt2"])
def test_the_same_call_analyses_each_family_in_one_pass(family, tiny_model, loads):
    selector = ModelSelector(tiny.corpus("span_tagging"), language="en")
    analysis = selector.analyze_layers(tiny_model(family))
    assert [layer.layer for layer in analysis.layers] == [-1, -2, -3, -4]
    assert set(analysis.class_layers) == {"PER", "LOC", "O"}
    assert [row[n] for n, row in enumerate(analysis.cka)] == pytest.approx([1] * 4, abs=1e-4)
    assert len(loads) == 1


@pytest.mark.parametrize("task", tiny.TASKS)
def test_each_layers_scores_are_those_of_a_ranking(task, bert):
    selector = tiny.selector(task, train=150)
    analysis = selector.analyze_layers(bert, **EXACT)
    for name in ("probe", "knn", "logme" if "regression" in task else "hscore"):
        expected = selector.rank(bert, estimator=name, layer_aggregator="bestlayer", **EXACT).best
        if expected.examples == analysis.data.used:  # LogME may leave out repeats.
            found = {layer.layer: getattr(layer, name) for layer in analysis.layers[:-1]}
            assert found == pytest.approx(expected.layer_scores, abs=1e-6)
    assert analysis.to_pandas()["probe"].tolist() == [layer.probe for layer in analysis.layers]
    assert f"Layer {analysis.best_layer} holds the task best" in str(analysis)


@pytest.fixture
def planted(monkeypatch):
    """Replaces the hidden states by noise. `signal[layer]` lists the words that a layer gives away."""
    signal, generator = {}, torch.Generator().manual_seed(0)

    def states(self, windows):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(window.ids) for window in windows], batch_first=True)
        hidden = list(torch.randn(4, *ids.shape, 16, generator=generator))
        for layer, numbers in signal.items():
            hidden[layer][..., 0] += 40 * torch.isin(ids, torch.tensor(numbers))
        return hidden

    monkeypatch.setattr(TransformerExtractor, "_hidden_states", states)
    monkeypatch.setattr(TransformerExtractor, "optimise", lambda self, precision: None)
    monkeypatch.setattr(TransformerExtractor, "latency", lambda self: 1.0)  # Its calls depend on the clock.
    return signal


def ids_of(model, words):
    return tiny.hf.AutoTokenizer.from_pretrained(model).convert_tokens_to_ids(words)


def test_the_layer_that_holds_each_class_is_found(bert, planted):
    planted |= {-2: ids_of(bert, tiny.PEOPLE), -3: ids_of(bert, tiny.CITIES)}
    analysis = tiny.selector("span_tagging", train=120).analyze_layers(bert)
    assert (analysis.class_layers["PER"], analysis.class_layers["LOC"]) == (-2, -3)
    assert (analysis.best_layer, analysis.lowest_tied_layer, analysis.warnings) == (-2, -2, ())
    assert analysis.layer_weights[-1] < 0.1
    assert analysis.mix_score > analysis.uniform_score
    assert analysis.agreement["hscore"]["probe"] > 0.7


def test_equal_layers_tie_down_to_the_lowest(bert, planted):
    planted |= dict.fromkeys([-1, -2], ids_of(bert, tiny.PEOPLE))
    assert tiny.selector("span_tagging", train=120).analyze_layers(bert).lowest_tied_layer == -2


def test_noise_has_no_best_layer_to_speak_of(bert, planted):
    analysis = ModelSelector(tiny.graded_corpus(300)).analyze_layers(bert)
    assert analysis.warnings == ("No layer predicts the labels better than chance.",)
    assert (analysis.lowest_tied_layer, analysis.mix_score < 0.05) == (-1, True)


@pytest.mark.parametrize("estimator", ["probe", "logme", "hscore", "knn"])
def test_a_ranking_shows_the_scalar_mix_beside_the_uniform_one(estimator, bert, planted):
    planted[-2] = ids_of(bert, tiny.MOODS["good"])
    ranking = ModelSelector(tiny.graded_corpus(2000)).rank(bert, estimator=estimator, layer_aggregator="scalarmix")
    weights = ranking.best.layer_weights
    assert (max(weights, key=weights.get), sum(weights.values())) == (-2, pytest.approx(1))
    assert ranking.best.interval[1] > ranking.best.score > ranking.best.uniform_score
    assert f"{ranking.best.uniform_score:.4f}" in str(ranking)


def test_what_cannot_be_analysed_is_refused(bert, tiny_model):
    with pytest.raises(ValueError, match="one transformer"):
        tiny.selector("span_tagging").analyze_layers([bert, tiny_model("gpt2")])
    with pytest.raises(ValueError, match="at least 20 different texts"):
        tiny.selector("span_tagging", train=8).analyze_layers(bert)


def test_the_command_prints_the_analysis_and_writes_the_report(bert, tmp_path, capsys):
    tiny.graded_corpus(60).to_csv(tmp_path / "data.csv")
    capsys.readouterr()
    assert (
        main(["layers", str(tmp_path / "data.csv"), "--model", bert, "--json", "--report", str(tmp_path / "r.html")])
        == 0
    )
    document = json.loads(capsys.readouterr().out)
    assert f"Layer {document['best_layer']} holds the task best" in (tmp_path / "r.html").read_text()


def test_typos_are_seeded_and_keep_the_words_apart():
    words = random.Random(0).choices(["letters", "a", "2024", "spelling"], k=2000)
    typed = with_typos(words, 0)
    changed = [word for word, other in zip(words, typed, strict=True) if word != other]
    assert set(changed) == {"letters", "spelling"}
    assert 0.14 < len(changed) / 1000 < 0.22
    assert typed == with_typos(words, 0) != with_typos(words, 1)


def test_a_model_that_wins_only_on_clean_text_shows_up(tiny_model):
    """The label is the letter case, which only the cased model sees."""
    corpus = tiny.graded_corpus(200).map(
        lambda row: {"text": row["text"].upper() if row["label"] == "good" else row["text"]}
    )
    cased, uncased = tiny_model("roberta"), tiny_model("bert")
    selector = ModelSelector(corpus)
    ranking = selector.rank([cased, uncased], estimator="probe", robustness=True, **EXACT)
    best, other = (entry.robustness for entry in ranking)
    assert (ranking.best.model, best["clean"]) == (cased, pytest.approx(ranking.best.measure))
    assert best["lowercase"] < 0.6 < other["lowercase"] == other["clean"]
    assert other["typos"] != other["clean"]
    assert f"On lower-cased text, {uncased} does better" in str(ranking)
    assert selector.rank([cased, uncased], estimator="probe", robustness=True, **EXACT) == ranking
    assert selector.rank(cased).best.robustness == {}


def test_a_probe_that_learns_nothing_is_right_half_of_the_time(bert, planted):
    corpus = tiny.graded_corpus(80).map(lambda row, n: {"label": "xy"[n % 2]}, with_indices=True)
    assert all(0.35 < layer.measure < 0.7 for layer in ModelSelector(corpus).analyze_layers(bert).layers)


def test_a_label_that_occurs_once_leaves_the_mix_uniform_and_says_so(bert):
    selector = ModelSelector(tiny.graded_corpus(60).map(lambda row, n: {"label": "ab"[n == 0]}, with_indices=True))
    with torch.inference_mode():
        analysis, entry = selector.analyze_layers(bert), selector.rank(bert, layer_aggregator="scalarmix").best
    assert analysis.layer_weights == entry.layer_weights == pytest.approx({-1: 1 / 3, -2: 1 / 3, -3: 1 / 3})
    assert entry.notes[0] in analysis.warnings


def test_the_baseline_of_a_mix_has_as_few_rows_as_the_mix(bert):
    corpus = tiny.graded_corpus(104).map(
        lambda row, n: {"text": f"w{n // 2} x{n}", "label": f"c{n // 2 % 13}"}, with_indices=True
    )
    selector = ModelSelector(corpus)
    with torch.inference_mode():
        whole, halves = (
            selector.rank(bert, estimator="probe", layer_aggregator=name) for name in ("layermean", "scalarmix")
        )
    assert halves.baselines[0].measure < whole.baselines[0].measure - 0.2


def test_typos_reach_scripts_with_combining_vowels_and_a_test_that_changes_nothing_is_named(bert):
    assert set(with_typos(["किताबें"] * 50, 0)) != {"किताबें"}
    warnings = ModelSelector(tiny.graded_corpus(120)).rank(bert, estimator="logme", robustness=True).warnings
    assert warnings == ("The 'lowercase' test changes only 0% of the texts for 'label'.",)
