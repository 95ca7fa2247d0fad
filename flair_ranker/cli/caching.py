"""What `cache` does. It does not import Flair."""

from argparse import Namespace

from tabulate import tabulate

from flair_ranker.cli.outcome import Outcome
from flair_ranker.execution.cache import open_cache
from flair_ranker.log import printable


def cache(args: Namespace) -> Outcome:
    store = open_cache(args.cache)
    assert store is not None
    store.check_readable()
    if args.action == "clear":
        removed = store.clear()
        text = f"Removed {_scores(removed)} from {str(store.folder)!r}"
        return Outcome(text, {"folder": str(store.folder), "removed": removed})
    entries = store.entries()
    size = store.size()
    rows = [{key.capitalize(): printable(str(value)) for key, value in entry.items()} for entry in entries]
    lines = [tabulate(rows, "keys", disable_numparse=True)] if rows else []
    lines.append(f"{_scores(len(entries))} in {str(store.folder)!r}: {size / 1e6:.1f} of {store.cap / 1e6:g} MB")
    return Outcome("\n".join(lines), {"folder": str(store.folder), "bytes": size, "cap": store.cap, "entries": entries})


def _scores(count: int) -> str:
    return "1 score" if count == 1 else f"{count:,} scores"
