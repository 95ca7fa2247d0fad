from functools import cache

__version__ = "0.1.0"


def versions() -> dict[str, str]:
    return {"flair_ranker": __version__, **{name: _installed(name) for name in ("flair", "torch", "transformers")}}


@cache
def _installed(library: str) -> str:
    from importlib.metadata import version

    return version(library)
