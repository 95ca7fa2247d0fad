"""Lists of candidates for those who have none. Each mixes pretraining objectives, tokenizers and depths."""

from flair_ranker.encoders.catalogue import DOMAINS, LANGUAGE_NAMES, for_domain, pool

PRESETS: dict[str, tuple[str, ...]] = {
    "small": (
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "distilbert/distilbert-base-uncased",
        "distilbert/distilroberta-base",
    ),
    "base": (
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "microsoft/deberta-v3-base",
        "google/electra-base-discriminator",
        "answerdotai/ModernBERT-base",
        "sentence-transformers/all-mpnet-base-v2",
    ),
    "large": (
        "FacebookAI/roberta-large",
        "microsoft/deberta-v3-large",
        "google/electra-large-discriminator",
        "answerdotai/ModernBERT-large",
        "intfloat/e5-large-v2",
    ),
    "multilingual": (
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-multilingual-cased",
        "microsoft/mdeberta-v3-base",
        "intfloat/multilingual-e5-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
}


PRESETS |= {name: pool(code) for code, name in LANGUAGE_NAMES.items()}
PRESETS |= {domain: for_domain(domain) for domain in DOMAINS}
