"""Tiny random models, each with its family's own tokenizer class, and small synthetic corpora."""

import io
import json
import random
import string

import datasets
import sentencepiece
import torch
import transformers as hf
from flair.data import Corpus, DataPair, Relation, Sentence
from tokenizers import pre_tokenizers

from flair_ranker import ModelSelector

MAX_LENGTH = 32
WIDTH = 16
DEPTH = 3
FILLER = ["the", "a", "saw", "near", "and", "went", "to", "unusually", "quiet", "of"]
CITIES = ["paris", "rome", "oslo"]
PEOPLE = ["anna", "bob", "carl"]
MOODS = {"good": ["great", "lovely"], "bad": ["awful", "poor"]}
WORDS = [word for word in [*FILLER, *CITIES, *PEOPLE, *MOODS["good"], *MOODS["bad"]] if word != "unusually"]
LAYERS = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": 2, "intermediate_size": 32}


def word_pieces(folder, kind=hf.BertTokenizerFast, special=("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"), **options):
    letters = [*string.ascii_lowercase, *("##" + letter for letter in string.ascii_lowercase)]
    vocabulary = dict.fromkeys([*special, *letters, *WORDS])
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    return kind(str(folder / "vocab.txt"), **options)


def byte_pairs(folder, kind, special, **options):
    merges = dict.fromkeys(("Ġ" + word[:i], word[i]) for word in WORDS for i in range(len(word)))
    vocabulary = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(vocabulary)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), encoding="utf-8")
    return kind(str(folder / "vocab.json"), str(folder / "merges.txt"), **options)


def bert(folder, **options):
    tokenizer = word_pieces(folder, **({"model_max_length": MAX_LENGTH} | options))
    return tokenizer, hf.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH, **LAYERS)


def roberta(folder):
    """Without a maximum length in its tokenizer."""
    tokenizer = byte_pairs(folder, hf.RobertaTokenizerFast, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    return tokenizer, hf.RobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH + 2, **LAYERS)


def gpt2(folder):
    """Without a pad token or a separator."""
    tokenizer = byte_pairs(folder, hf.GPT2TokenizerFast, ["<|endoftext|>"], model_max_length=MAX_LENGTH)
    config = hf.GPT2Config(vocab_size=len(tokenizer), n_positions=MAX_LENGTH, n_embd=WIDTH, n_layer=DEPTH, n_head=2)
    return tokenizer, config


def byte_level_in_a_sequence(folder):
    """As SmolLM2, Qwen and Llama 3: add_prefix_space does not reach the step that would keep words apart."""
    tokenizer, config = gpt2(folder)
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer, config


def bart(folder):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer = byte_pairs(folder, hf.BartTokenizerFast, special, model_max_length=MAX_LENGTH)
    sizes = {"layers": DEPTH, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return tokenizer, hf.BartConfig(vocab_size=len(tokenizer), d_model=WIDTH, max_position_embeddings=64, **sizes)


def modernbert(folder):
    tokenizer = word_pieces(folder, model_max_length=MAX_LENGTH)
    return tokenizer, hf.ModernBertConfig(vocab_size=len(tokenizer), pad_token_id=0, local_attention=8, **LAYERS)


def sentence_pieces(folder, kind, *, model_type="unigram", symbols=(), ids=None, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(WORDS)] * 5 + [*WORDS] * 5 + [string.ascii_lowercase]),
        model_writer=model,
        model_type=model_type,
        vocab_size=150,
        hard_vocab_limit=False,
        user_defined_symbols=list(symbols),
        minloglevel=2,
        **(ids or {}),
    )
    (folder / "pieces.model").write_bytes(model.getvalue())
    return kind(str(folder / "pieces.model"), model_max_length=MAX_LENGTH, **options)


def xlnet(folder):
    """Pads left, and has its special tokens at the end."""
    tokenizer = sentence_pieces(
        folder, hf.XLNetTokenizerFast, symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eop>", "<eod>"]
    )
    return tokenizer, hf.XLNetConfig(vocab_size=len(tokenizer), d_model=WIDTH, n_layer=DEPTH, n_head=2, d_inner=32)


def xlm_roberta(folder):
    tokenizer = sentence_pieces(folder, hf.XLMRobertaTokenizerFast)
    return tokenizer, hf.XLMRobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH + 2, **LAYERS)


def t5(folder):
    tokenizer = sentence_pieces(
        folder, hf.T5TokenizerFast, ids={"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}, extra_ids=0
    )
    return tokenizer, hf.T5Config(
        vocab_size=len(tokenizer), d_model=WIDTH, d_kv=8, d_ff=32, num_layers=DEPTH, num_heads=2
    )


def deberta_v2(folder):
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    ids |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    tokenizer = sentence_pieces(folder, hf.DebertaV2TokenizerFast, symbols=["[MASK]"], ids=ids)
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
    return tokenizer, hf.DebertaV2Config(vocab_size=len(tokenizer), **relative, **LAYERS)


def llama(folder):
    """Pads left, and has no pad token."""
    tokenizer = sentence_pieces(folder, hf.LlamaTokenizerFast, model_type="bpe", legacy=False)
    return tokenizer, hf.LlamaConfig(vocab_size=len(tokenizer), **LAYERS)


def distilbert(folder):
    tokenizer = word_pieces(folder, hf.DistilBertTokenizerFast, model_max_length=MAX_LENGTH)
    return tokenizer, hf.DistilBertConfig(
        vocab_size=len(tokenizer), dim=WIDTH, n_layers=DEPTH, n_heads=2, hidden_dim=32
    )


def mpnet(folder):
    tokenizer = word_pieces(folder, hf.MPNetTokenizerFast, ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])
    return tokenizer, hf.MPNetConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH + 2, **LAYERS)


def xlm(folder):
    """Takes language ids, and has only a slow tokenizer."""
    merges = dict.fromkeys((w[:i], w[i] + "</w>" * (i == len(w) - 1)) for w in WORDS for i in range(1, len(w)))
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    special = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{number}>" for number in range(10))]
    vocabulary = dict.fromkeys([*special, *letters, *map("".join, merges)])
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(vocabulary)}))
    (folder / "merges.txt").write_text("".join(f"{a} {b} 1\n" for a, b in merges))
    languages = {"lang2id": {"de": 0, "en": 1}, "id2lang": {0: "de", 1: "en"}}
    tokenizer = hf.XLMTokenizer(folder / "vocab.json", folder / "merges.txt", model_max_length=MAX_LENGTH, **languages)
    return tokenizer, hf.XLMConfig(vocab_size=len(tokenizer), emb_dim=WIDTH, n_layers=DEPTH, n_heads=2, n_langs=2)


def slow_tokenizer(folder):
    tokenizer = word_pieces(folder, hf.BertJapaneseTokenizer, model_max_length=MAX_LENGTH)  # It has no fast twin.
    return tokenizer, hf.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH, **LAYERS)


def electra(folder):
    """A linear layer widens its embeddings, so that in mixed precision every hidden state is half precision."""
    tokenizer = word_pieces(folder, hf.ElectraTokenizerFast, model_max_length=MAX_LENGTH)
    return tokenizer, hf.ElectraConfig(vocab_size=len(tokenizer), embedding_size=8, **LAYERS)


_ENCODERS = (bert, roberta, xlm_roberta, distilbert, mpnet, modernbert, electra, deberta_v2, xlnet, xlm, slow_tokenizer)
FAMILIES = {build.__name__: build for build in (*_ENCODERS, gpt2, byte_level_in_a_sequence, llama, t5, bart)}


def save_model(family, folder, seed=0):
    tokenizer, config = FAMILIES[family](folder)
    tokenizer.save_pretrained(folder)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        hf.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def _point(task, rng):
    words = rng.choices(FILLER, k=rng.randint(2, 6))
    if task == "relation_extraction":
        sentence = Sentence([rng.choice(PEOPLE), *words, rng.choice(CITIES)])
        person, city = sentence[:1], sentence[-1:]
        person.add_label("entity", "PER")
        city.add_label("entity", "LOC")
        Relation(person, city).add_label("y", "lives_in" if city.text == "rome" else "visits")
        return sentence
    if task == "multi_label_classification":
        chosen = [word for word in ("anna", "rome", "great") if rng.random() < 0.5]
        sentence = Sentence([*chosen, rng.choice(WORDS[:5])])
        for word in chosen:
            sentence.add_label("y", word.upper())
        return sentence
    if task.endswith("tagging") or task == "span_classification":
        city, person = rng.choice(CITIES), rng.sample(PEOPLE, 2)
        sentence = Sentence([*person, *words, city])
        if task.startswith("span"):
            sentence[0:2].add_label("y", "PER")
            sentence[-1:].add_label("y", "LOC")
        else:
            for token in sentence:
                token.add_label("y", "NAME" if token.text in PEOPLE else "PLACE" if token.text == city else "OTHER")
        return sentence
    mood = rng.choice(list(MOODS))
    point = Sentence([rng.choice(MOODS[mood]), *words[:3], rng.choice(MOODS[mood])])
    if task.startswith("pair"):
        point = DataPair(Sentence(rng.choices(FILLER, k=2)), point)
    value = mood if task.endswith("classification") else 1000 + 200 * (mood == "good") + 10 * rng.random()
    return point.add_label("y", str(value))


def corpus(task, train=40, held_out=12):
    """An easy corpus with the label type "y"."""
    rng = random.Random(0)
    splits = [[_point(task, rng) for _ in range(size)] for size in (train, held_out, held_out)]
    return Corpus(*splits, sample_missing_splits=False)


def selector(task, **sizes):
    return ModelSelector(corpus(task, **sizes), "y", task=task)


def train_only(points):
    return Corpus(train=points, sample_missing_splits=False)


TASKS = [
    "span_tagging",
    "token_tagging",
    "text_classification",
    "text_regression",
    "pair_classification",
    "pair_regression",
    "multi_label_classification",
    "span_classification",
    "relation_extraction",
]


def graded_models(folder, strengths):
    """Models whose word vectors hold the mood of `graded_corpus` with these strengths, in noise."""
    paths = []
    for number, strength in enumerate(strengths):
        path = folder / f"model-{number}"
        path.mkdir()
        save_model("bert", path, seed=number)
        model, tokenizer = hf.AutoModel.from_pretrained(path), hf.AutoTokenizer.from_pretrained(path)
        table = model.embeddings.word_embeddings.weight.data
        moods = tokenizer.convert_tokens_to_ids([*MOODS["good"], *MOODS["bad"]])
        table[moods] = table[moods[0]].clone()
        table[moods[:2], 0] += 0.02 * strength
        model.save_pretrained(path)
        paths.append(str(path))
    return paths


def graded_corpus(size, *, shuffled=False):
    """Different texts, each with one word that tells its label."""
    rng = random.Random(0)
    moods = rng.choices(list(MOODS), k=size)
    texts = [" ".join([rng.choice(MOODS[mood]), *rng.choices(string.ascii_lowercase, k=6)]) for mood in moods]
    return datasets.Dataset.from_dict({"text": texts, "label": rng.sample(moods, size) if shuffled else moods})
