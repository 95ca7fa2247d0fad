"""Tiny random models, each with its family's own tokenizer class, and small synthetic corpora."""

import json
import random
import string

import torch
import transformers as hf
from flair.data import Corpus, DataPair, Sentence
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

MAX_LENGTH = 32
WIDTH = 16
DEPTH = 3
FILLER = ["the", "a", "saw", "near", "and", "went", "to", "unusually", "quiet", "of"]
CITIES = ["paris", "rome", "oslo"]
PEOPLE = ["anna", "bob", "carl"]
MOODS = {"good": ["great", "lovely"], "bad": ["awful", "poor"]}
WORDS = [word for word in [*FILLER, *CITIES, *PEOPLE, *MOODS["good"], *MOODS["bad"]] if word != "unusually"]
LAYERS = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": 2, "intermediate_size": 32}


def word_pieces(folder, kind=hf.BertTokenizerFast, **options):
    letters = [*string.ascii_lowercase, *("##" + letter for letter in string.ascii_lowercase)]
    vocabulary = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *WORDS])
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


def bart(folder):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer = byte_pairs(folder, hf.BartTokenizerFast, special, model_max_length=MAX_LENGTH)
    sizes = {"layers": DEPTH, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return tokenizer, hf.BartConfig(vocab_size=len(tokenizer), d_model=WIDTH, max_position_embeddings=64, **sizes)


def modernbert(folder):
    tokenizer = word_pieces(folder, model_max_length=MAX_LENGTH)
    return tokenizer, hf.ModernBertConfig(vocab_size=len(tokenizer), pad_token_id=0, local_attention=8, **LAYERS)


def left_padded(folder):
    """An XLNet model behind a unigram tokenizer that pads left and has its special tokens at the end."""
    special = ["<unk>", "<pad>", "<sep>", "<cls>"]
    pieces = [*special, "▁", *string.ascii_lowercase, *("▁" + word for word in WORDS)]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A <sep> <cls>", None, [("<sep>", 2), ("<cls>", 3)])
    tokens = dict(zip(["unk_token", "pad_token", "sep_token", "cls_token"], special, strict=True))
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, padding_side="left", model_max_length=MAX_LENGTH, **tokens
    )
    return tokenizer, hf.XLNetConfig(vocab_size=len(tokenizer), d_model=WIDTH, n_layer=DEPTH, n_head=2, d_inner=32)


def slow_tokenizer(folder):
    tokenizer = word_pieces(folder, hf.BertJapaneseTokenizer, model_max_length=MAX_LENGTH)  # It has no fast twin.
    return tokenizer, hf.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=MAX_LENGTH, **LAYERS)


def electra(folder):
    """A linear layer widens its embeddings, so that in mixed precision every hidden state is half precision."""
    tokenizer = word_pieces(folder, hf.ElectraTokenizerFast, model_max_length=MAX_LENGTH)
    return tokenizer, hf.ElectraConfig(vocab_size=len(tokenizer), embedding_size=8, **LAYERS)


FAMILIES = {
    build.__name__: build for build in (bert, electra, roberta, gpt2, bart, modernbert, left_padded, slow_tokenizer)
}


def save_model(family, folder, seed=0):
    tokenizer, config = FAMILIES[family](folder)
    tokenizer.save_pretrained(folder)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        hf.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def _point(task, rng):
    words = rng.choices(FILLER, k=rng.randint(2, 6))
    if task.endswith("tagging"):
        city, person = rng.choice(CITIES), rng.sample(PEOPLE, 2)
        sentence = Sentence([*person, *words, city])
        if task == "span_tagging":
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


def train_only(points):
    return Corpus(train=points, sample_missing_splits=False)


TASKS = [
    "span_tagging",
    "token_tagging",
    "text_classification",
    "text_regression",
    "pair_classification",
    "pair_regression",
]
