"""Well-known encoders, and the pools that are drawn from them. Within catalogue.tsv, the earlier is preferred."""

from collections.abc import Callable, Collection
from functools import cache
from importlib.resources import files
from typing import NamedTuple

AUTO, MULTILINGUAL = "auto", "multi"
LANGUAGE_NAMES = {"de": "german", "fr": "french", "es": "spanish", "it": "italian", "pt": "portuguese", "nl": "dutch"}
LANGUAGE_NAMES |= {"pl": "polish", "ru": "russian", "tr": "turkish", "ar": "arabic", "zh": "chinese", "ja": "japanese"}
LANGUAGE_NAMES |= {"ko": "korean", "hi": "hindi"}
DOMAINS = ("biomedical", "scientific", "legal", "social")
_POOL, _POOL_ON_A_GPU = 5, 8


class Listing(NamedTuple):
    name: str
    language: str  # A code, or "multi".
    domain: str
    suits: str  # Labels on "words", "texts" or "pairs", or "any".
    size: str  # By the cost of a forward pass: "small", "base" or "large".
    millions: str  # Of parameters.
    licence: str  # As the hub spells it, or "-" if its model card names none.


@cache
def catalogue() -> dict[str, Listing]:
    lines = files(__package__).joinpath("catalogue.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return {own.name: own for own in (Listing(*line.split("\t")) for line in lines)}


def listing_of(name: str) -> Listing | None:
    """Also under a name without its publisher, which the hub redirects for the oldest models."""
    name = name.partition("@")[0]
    return catalogue().get(name) or next((own for own in catalogue().values() if own.name.endswith(f"/{name}")), None)


def language_code(language: str) -> str:
    """Such as "de" for "DE", "de-AT", "de_DE" or "German"."""
    name = language.strip().lower().replace("_", "-").partition("-")[0]
    return next((code for code, own in {"en": "english", **LANGUAGE_NAMES}.items() if own == name), name)


def pool(
    language: str | None,
    labelled: Collection[str] = (),
    *,
    has_gpu: bool = False,
    fits: Callable[[Listing], bool] = lambda listed: True,
    is_allowed: Callable[[Listing], bool] | None = None,
) -> tuple[str, ...]:
    """Models of the language, and then multilingual ones. `labelled` has "words", "texts" or "pairs".

    `fits` tells which can be trained on the device. One that is not allowed stays in, so that the ranking says why
    it was left out,
    and the next allowed one is added.
    """
    languages = ("en",) if language == "en" else (language, MULTILINGUAL)
    fitting = [
        own
        for own in catalogue().values()
        if own.language in languages
        and own.domain == "general"
        and own.suits in ("any", *labelled)
        and (has_gpu or own.size != "large")
    ]
    fitting = list(filter(fits, fitting)) or fitting[:1]
    if has_gpu:  # One small model shows what size is worth.
        fitting = [fitting[0], *(own for own in fitting[1:] if own.size != "small")]
    size = _POOL_ON_A_GPU if has_gpu else _POOL
    return tuple(dict.fromkeys(own.name for own in [*fitting[:size], *list(filter(is_allowed, fitting))[:size]]))


def for_domain(domain: str) -> tuple[str, ...]:
    """Beside two general models, which often do as well."""
    return (
        *(own.name for own in catalogue().values() if own.domain == domain),
        "FacebookAI/roberta-base",
        "intfloat/e5-small-v2",
    )
