"""A Flair user's own choices survive."""

import pytest
import torch
from flair.data import DataPair, Sentence
from flair.datasets import ColumnCorpus
from flair.embeddings import StackedEmbeddings, TransformerWordEmbeddings
from flair.models import SequenceTagger
from flair.nn import Model
from flair.trainers import ModelTrainer

from flair_ranker import ModelSelector, RankerError, load_corpus
from flair_ranker.cli.main import main
from flair_ranker.encoders.forward import transformers_in
from tests import tiny

FLERT = {"embeddings_options": {"use_context": 8, "subtoken_pooling": "first"}, "model_options": {"use_crf": True}}
DOCUMENTS = [["anna bob saw", "near rome", "carl went"], ["to oslo", "a quiet paris"]] * 3


def write_documents(folder, kind="column"):
    def line(number, word):
        tag = "B-LOC" if word in tiny.CITIES else "O"
        return f"{word} {tag}\n" if kind == "column" else f"{number}\t{word}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n"

    start = "-DOCSTART- O\n\n" if kind == "column" else "# newdoc id = x\n"
    sentences = [
        ["".join(line(n, word) for n, word in enumerate(text.split(), 1)) + "\n" for text in own] for own in DOCUMENTS
    ]
    (folder / "train.txt").write_text("".join(start + "".join(own) for own in sentences))


def contexts(sentences):
    return [[[token.text for token in side] for side in (s.left_context(64), s.right_context(64))] for s in sentences]


@pytest.mark.filterwarnings("ignore:Skipped in train")
@pytest.mark.parametrize("kind", ["column", "conllu", "in memory", "lazy", "loaded"])
def test_sentences_keep_their_true_neighbours(kind, bert, tmp_path):
    write_documents(tmp_path, "conllu" if kind == "conllu" else "column")
    if kind in ("in memory", "lazy"):
        options = {
            "document_separator_token": "-DOCSTART-",
            "in_memory": kind != "lazy",
            "sample_missing_splits": False,
        }
        corpus = ColumnCorpus(tmp_path, {0: "text", 1: "ner"}, **options)
    else:
        corpus = load_corpus(tmp_path)
    train = corpus.train if kind == "loaded" else ModelSelector(corpus).trainer(bert).corpus.train
    expected = [
        [" ".join(own[:n]).split(), " ".join(own[n + 1 :]).split()] for own in DOCUMENTS for n in range(len(own))
    ]
    assert contexts(train) == expected


def test_texts_without_neighbours_do_not_get_those_of_their_batch(bert, flair_log):
    trainer = tiny.selector("span_tagging").trainer(bert, embeddings_options={"use_context": True})
    trainer.model.predict(batch := [trainer.corpus.train[n] for n in range(3)])
    assert contexts(batch) == [[[], []]] * 3
    assert "finds no context" in flair_log.text


@pytest.mark.parametrize("top_k", [1, 2])
def test_flert_with_a_crf_learns_and_is_recorded(top_k, graded, tmp_path):
    write_documents(tmp_path)
    (tmp_path / "dev.txt").write_text((tmp_path / "train.txt").read_text())
    result = ModelSelector(load_corpus(tmp_path)).fine_tune(
        tmp_path / "out", graded[:2], top_k=top_k, max_epochs=8, learning_rate=5e-3, **FLERT
    )
    model = Model.load(result.path)
    assert (model.use_crf, model.embeddings.context_length, model.embeddings.subtoken_pooling) == (True, 8, "first")
    assert FLERT.items() <= model.model_card["flair_ranker"].items()
    assert result.dev_score > 0.9


def test_other_options_are_another_run(graded, tmp_path):
    selector = tiny.selector("text_classification", train=8)
    results = [
        selector.fine_tune(tmp_path, graded[:2], top_k=2, max_epochs=1, model_options={"dropout": p})
        for p in (0.1, 0.1, 0.2)
    ]
    assert [result.finalists[0].resumed for result in results] == [False, True, False]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("span_tagging", {"model_options": {"use_rnn": True, "hidden_size": 8, "tag_format": "BIOES"}}),
        ("span_tagging", {"embeddings_options": {"layers": "all", "subtoken_pooling": "first_last"}}),
        ("text_classification", {"model_options": {"decoder": torch.nn.Sequential(torch.nn.Linear(16, 2))}}),
        ("text_classification", {"embeddings_options": {"fine_tune": False, "cls_pooling": "max"}}),
        ("pair_classification", {"model_options": {"embed_separately": True}}),
    ],
)
def test_whatever_flair_takes_trains_and_reloads(task, options, bert, tmp_path):
    result = tiny.selector(task, train=16).fine_tune(tmp_path, bert, max_epochs=2, **options)
    assert Model.load(result.path).evaluate(tiny.corpus(task, train=16).test, "y").main_score == pytest.approx(
        result.test_score
    )


def test_class_weights_reach_the_loss(bert):
    tagger = tiny.selector("span_tagging").build_model(bert, model_options={"loss_weights": {"PER": 3}})
    assert dict(zip(tagger.label_dictionary.get_items(), tagger.loss_function.weight.tolist(), strict=True)) == {
        "O": 1,
        "B-LOC": 1,
        "I-LOC": 1,
        "B-PER": 3,
        "I-PER": 3,
    }
    points = [Sentence(word).add_label("y", "a" if n < 2 else "b") for n, word in enumerate(tiny.FILLER)]
    model = ModelSelector(tiny.train_only(points)).build_model(bert, model_options={"loss_weights": "balanced"})
    assert model.loss_function.weight.tolist() == [2.5, 0.625]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embeddings_options": {"use_contxt": True}}, "Did you mean 'use_context'"),
        ({"embeddings_options": {"cls_pooling": "mean"}}, "no effect"),
        ({"embeddings_options": {"subtoken_pooling": "avg"}}, "must be one of"),
        ({"model_options": {"tag_type": "x"}}, "is set from the corpus"),
        ({"model_options": {"loss_weights": {"PERSON": 2}}}, "names 'PERSON'"),
        ({"model_options": {"loss_weights": "balanced", "use_crf": True}}, "ignores the weights"),
        ({"use_crf": True}, "Put it in model_options"),
    ],
)
def test_bad_options_are_refused_before_any_model_is_looked_up(options, message, tmp_path):
    with pytest.raises(RankerError, match=message):
        tiny.selector("span_tagging").fine_tune(tmp_path, [tmp_path / "absent"], **options)


@pytest.mark.parametrize(
    ("task", "stacked"), [("span_tagging", False), ("span_tagging", True), ("text_classification", False)]
)
def test_an_object_that_asks_for_it_is_fine_tuned_on_a_copy(task, stacked, bert, tmp_path):
    embeddings = TransformerWordEmbeddings(bert, fine_tune=True)
    before = {name: weight.clone() for name, weight in embeddings.state_dict().items()}
    given = StackedEmbeddings([embeddings]) if stacked else embeddings
    result = tiny.selector(task, train=120).fine_tune(tmp_path, given, learning_rate=5e-3, max_epochs=3)
    torch.testing.assert_close(embeddings.state_dict(), before, rtol=0, atol=0)
    name = "model.encoder.layer.0.output.dense.weight"
    assert not torch.equal(transformers_in(Model.load(result.path))[0].state_dict()[name], before[name])
    assert (result.test_score > 0.9, str(result).startswith("Fine-tuned")) == (True, True)


@pytest.mark.parametrize("options", [{"fine_tune": False}, {"patience": 2}])
def test_a_head_on_a_frozen_object_is_called_that_and_trains_at_a_low_rate(options, bert, tmp_path):
    embeddings = TransformerWordEmbeddings(bert, fine_tune=options.pop("fine_tune", True))
    result = tiny.selector("span_tagging", train=8).fine_tune(
        tmp_path, embeddings, learning_rate=5e-5, max_epochs=2, **options
    )
    assert str(result).startswith("Trained a head on")
    assert "EPOCH 2 done" in (tmp_path / "training.log").read_text()


def test_a_script_of_ones_own_gets_the_embeddings_and_records_the_ranking(tiny_model, tmp_path):
    corpus = tiny.corpus("span_tagging", train=8)
    selector = ModelSelector(corpus)
    ranking = selector.rank(tiny_model("gpt2"))
    embeddings = selector.embeddings(ranking, use_context=True, subtoken_pooling="first")
    tagger = SequenceTagger(embeddings, corpus.make_label_dictionary("y"), "y", use_rnn=False, use_crf=False)
    ModelTrainer(tagger, corpus).fine_tune(tmp_path, max_epochs=1, plugins=[selector.plugin(ranking)])
    model = Model.load(tmp_path / "final-model.pt")
    assert (type(model.embeddings), model.embeddings.context_length) == (TransformerWordEmbeddings, 64)
    assert model.model_card["flair_ranker"]["ranking"]["entries"][0]["score"] == ranking.best.score


def test_segment_ids_are_the_tokenizers_in_ranking_training_and_the_saved_model(bert, tmp_path):
    corpus, seen = tiny.corpus("pair_classification", train=16), []
    plain, segmented = (ModelSelector(corpus, segment_ids=on).rank(bert, estimator="logme") for on in (False, True))
    assert plain.best.score != segmented.best.score
    model = Model.load(ModelSelector(corpus).fine_tune(tmp_path, segmented, max_epochs=1).path)
    model.embeddings.model.embeddings.token_type_embeddings.register_forward_hook(lambda *call: seen.append(call[1][0]))
    model.predict(DataPair(Sentence("the a"), Sentence("great rome saw")))
    assert seen[0].tolist() == [model.embeddings.tokenizer("the a", "great rome saw")["token_type_ids"]]


@pytest.fixture(scope="module")
def cross_encoder(tmp_path_factory):
    """The weights of `bert`, saved from under a head for pairs."""
    folder = tmp_path_factory.mktemp("with-head")
    tiny.save_model("bert", folder)
    config = folder / "config.json"
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    return str(folder)


def test_only_a_cross_encoder_is_ranked_with_segment_ids_by_default(bert, cross_encoder):
    def scores(**options):
        ranking = ModelSelector(tiny.corpus("pair_regression"), **options).rank(
            [bert, cross_encoder], estimator="logme"
        )
        entries = {entry.model: entry for entry in ranking}
        return entries[bert], entries[cross_encoder]

    other, chosen = scores()
    assert [entry.score for entry in scores(segment_ids=False)] == [other.score] * 2
    assert [entry.score for entry in scores(segment_ids=True)] == [chosen.score] * 2
    assert other.score != chosen.score
    assert ["segment_ids=False" in " ".join(entry.notes) for entry in (other, chosen)] == [False, True]


@pytest.mark.parametrize(
    ("task", "segment_ids", "frozen", "is_ordinary"),
    [
        ("pair_regression", None, None, False),
        ("pair_regression", None, -1, False),
        ("pair_regression", False, -1, True),
        ("text_regression", None, -1, True),
    ],
)
def test_by_default_a_cross_encoder_is_trained_with_segment_ids_on_pairs_and_says_so(
    task, segment_ids, frozen, is_ordinary, cross_encoder, tmp_path, flair_log
):
    selector = ModelSelector(tiny.corpus(task, train=16), segment_ids=segment_ids)
    selector.build_model(selector.rank(cross_encoder), frozen=frozen).save(tmp_path / "model.pt")
    assert (b"flair_ranker.encoders" not in (tmp_path / "model.pt").read_bytes()) == is_ordinary
    assert ("For a weaker model" not in flair_log.text) == is_ordinary


@pytest.mark.parametrize("verbose", [False, True])
def test_the_command_takes_the_flags_and_shows_a_line_for_each_epoch(verbose, bert, tmp_path, capsys):
    write_documents(tmp_path)
    flags = ["--models", bert, "--base-path", str(tmp_path / "out"), "--max-epochs", "3", "--use-context", "--use-crf"]
    assert main(["train", str(tmp_path), *flags, *["--verbose"] * verbose]) == 0
    err, model = capsys.readouterr().err, Model.load(tmp_path / "out/final-model.pt")
    assert (model.use_crf, model.embeddings.context_length) == (True, 64)
    assert (err.count("\n") > 40, "Epoch 2/3: loss" in err) == (verbose, not verbose)
    assert "SequenceTagger(" in (tmp_path / "out/training.log").read_text()
