__version__ = "0.1.0"


def versions() -> dict[str, str]:
    from importlib.metadata import version

    return {"flair_ranker": __version__, **{name: version(name) for name in ("flair", "torch", "transformers")}}
