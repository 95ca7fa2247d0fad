"""Language ids, for models in the XLM family."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from langdetect import DetectorFactory, LangDetectException
from langdetect.detector_factory import PROFILES_DIRECTORY

from flair_ranker.data.source import Text
from flair_ranker.errors import ModelError, listing, option
from flair_ranker.log import log


def fix_language(embeddings: Any, language: str | None, texts: Sequence[Text]) -> None:
    """Give every input the id of one language.

    Flair guesses a language for each sentence, at random for short ones. So the tokenizer's table is changed to map
    every guess to the same id, which also holds when the saved model is loaded in plain Flair.
    """
    known = getattr(embeddings.tokenizer, "lang2id", None)
    if not embeddings.use_lang_emb or not known:
        return
    detectors = _detectors()
    if language is None:
        language = detect_language(texts) or "unknown"
        log.info(
            f"The model takes a language id, and the corpus looks like {language!r}. Pass {option('language')} to "
            "change it."
        )
    if language not in known:
        raise ModelError(
            f"The model knows the languages {listing(known)}, but not {language!r}. Pass {option('language')}."
        )
    table = dict.fromkeys([*known, *detectors.get_lang_list()], known[language])
    embeddings.tokenizer.lang2id = table
    embeddings.tokenizer.id2lang = None
    embeddings.tokenizer.init_kwargs |= {"lang2id": table, "id2lang": None}


def detect_language(texts: Sequence[Text]) -> str | None:
    """The code of the language that most of the texts are in, or None if there is no telling."""
    detector = _detectors().create()
    detector.append(" ".join(word for text in texts[:: len(texts) // 200 + 1] for word in text.words[:50]))
    try:
        return str(detector.detect().partition("-")[0]).replace("unknown", "") or None
    except LangDetectException:
        return None


def language_id(embeddings: Any) -> int | None:
    """The id that `fix_language` chose, if the model takes one."""
    table = getattr(embeddings.tokenizer, "lang2id", None)
    return table["en"] if embeddings.use_lang_emb and table else None


@cache
def _detectors() -> DetectorFactory:
    """Seeded, unlike langdetect's own. Reading the profiles takes about a second."""
    detectors = DetectorFactory()
    detectors.load_profile(PROFILES_DIRECTORY)
    detectors.set_seed(0)
    return detectors
