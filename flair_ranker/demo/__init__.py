"""A small corpus to try the package on. `python -m flair_ranker.demo` runs the main job on it."""

from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flair.data import Corpus

__all__ = ["support_tickets"]


def support_tickets() -> "Corpus":
    """180 messages to an imaginary shop, under six topics with the label type "topic": 144 to train and 36 to test.

    A language model wrote and labelled them. They show the workflow, and are no benchmark.
    """
    from flair.data import Corpus, Sentence  # Imported here, so that the demo's --help answers at once.

    splits: dict[str, list[Sentence]] = {"train": [], "test": []}
    for line in files(__name__).joinpath("support_tickets.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        split, topic, text = line.split("\t")
        splits[split].append(Sentence(text).add_label("topic", topic))
    return Corpus(**splits, name="support tickets", sample_missing_splits=False)
