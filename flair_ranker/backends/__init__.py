"""Where models run: in this process, or on Ray."""

from flair_ranker.backends.base import Backend, open_backend

__all__ = ["Backend", "open_backend"]
