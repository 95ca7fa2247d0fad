import datasets
import pytest
import torch
import transformers as hf
from flair.data import Sentence
from flair.nn import Model

from flair_ranker import ModelSelector, RankerError
from flair_ranker.data.source import Text
from flair_ranker.encoders.failures import is_out_of_memory
from flair_ranker.encoders.forward import tuned_forward
from tests import tiny


def test_words_stay_apart_in_ranking_in_training_and_in_the_saved_model(tiny_model, tmp_path):
    selector, plain, hidden = tiny.selector("span_tagging"), tiny_model("gpt2"), tiny_model("byte_level_in_a_sequence")
    ranking = selector.rank([plain, hidden])
    assert ranking[0].score == pytest.approx(ranking[1].score)
    embeddings = Model.load(selector.fine_tune(tmp_path, hidden, max_epochs=1).path).embeddings
    ids = embeddings.prepare_tensors([Sentence("anna saw rome in 2020")])["input_ids"][0]
    assert embeddings.tokenizer.decode(ids) == " anna saw rome in 2020"


@pytest.mark.parametrize("kind", ["byt5", "canine"])
def test_a_byte_or_character_model_is_a_failure_with_its_cause(kind, tmp_path):
    if kind == "byt5":
        tokenizer, config = hf.ByT5Tokenizer(), hf.T5Config(vocab_size=384, d_model=16, d_kv=8, d_ff=32, num_layers=1)
    else:
        tokenizer, config = hf.CanineTokenizer(), hf.CanineConfig(**tiny.LAYERS)
    tokenizer.save_pretrained(tmp_path)
    hf.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(RankerError, match="byte and character models"):
        tiny.selector("text_classification").rank(tmp_path)


def test_modernbert_does_not_compile_itself(tiny_model):
    model = tiny.selector("span_tagging").build_model(tiny_model("modernbert"))
    assert model.embeddings.model.config.reference_compile is False


def test_cublas_running_out_of_memory_is_recognised():
    assert is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"))


def test_a_very_long_sentence_trains_in_parts_with_the_same_gradients(bert, monkeypatch):
    model, sizes = tiny.selector("span_tagging").build_model(bert).train(), []
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        module.dropout_prob = 0.0

    def gradients():
        model.zero_grad()
        model.forward_loss([Sentence("anna saw rome " * 200)])[0].backward()
        return [weight.grad.clone() for weight in model.parameters() if weight.grad is not None]

    whole = gradients()
    monkeypatch.setattr("flair_ranker.encoders.forward.TOKENS_AT_ONCE", 128)
    monkeypatch.setattr("flair_ranker.encoders.forward._TOKENS_IN_A_PART", 128)
    model.embeddings.model.register_forward_hook(lambda _, inputs, output: sizes.append(len(output[0])))
    with tuned_forward(model.embeddings, None):
        torch.testing.assert_close(gradients(), whole, rtol=1e-3, atol=1e-4)
    assert max(sizes) == 4 < len(sizes)


def test_only_the_start_of_a_long_document_is_split_into_words(bert, tmp_path, monkeypatch, recorder):
    def corpus(words):
        rows = tiny.graded_corpus(12).to_dict()
        return datasets.Dataset.from_dict(rows | {"text": [f"{text} " * (words // 7) for text in rows["text"]]})

    ModelSelector(corpus(100)).rank(bert, estimator=recorder)
    short, lengths, build = recorder.features[0], [], Sentence.__init__
    monkeypatch.setattr(Sentence, "__init__", lambda self, *a, **k: build(self, *a, **k) or lengths.append(len(self)))
    selector = ModelSelector(corpus(5000))
    assert selector.rank(bert, estimator=recorder).best.truncated == 1
    selector.fine_tune(tmp_path, bert, max_epochs=1)
    assert max(lengths) < 600
    assert (recorder.features[-1] == short).all()


def test_a_model_that_reads_further_gets_more_words():
    text = Text.of("word " * 3000, "second")
    assert [len(text.up_to(most).words) for most in (100, 2048, None)] == [116, 2064, 3000]
    assert text.up_to(2048).second == ("second",)
