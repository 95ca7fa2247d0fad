"""One progress bar over all candidates, so that the time remaining is that of the whole ranking."""

import logging
from collections.abc import Sequence

from tqdm.auto import tqdm

from flair_ranker.extraction.candidates import Candidate
from flair_ranker.log import log
from flair_ranker.reporting.tables import printable


class Progress:
    def __init__(self, candidates: Sequence[Candidate]) -> None:
        # A forward pass costs about depth x width^2 for each subword.
        self._costs = [candidate.depth * candidate.width**2 for candidate in candidates]
        self._index = 0
        self._bar = tqdm(
            total=sum(self._costs),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left",
            smoothing=0,
            miniters=0,
            mininterval=0.5,
            leave=False,
            disable=not candidates or not log.isEnabledFor(logging.INFO),
        )

    def start(self, index: int, name: str) -> None:
        self._index = index
        self.advance(0.0)
        self._bar.set_description_str(f"[{index + 1}/{len(self._costs)}] {printable(name)}")

    def advance(self, share: float) -> None:
        """`share` of the current model's work is done."""
        done = sum(self._costs[: self._index]) + int(min(share, 1.0) * self._costs[self._index])
        self._bar.update(done - self._bar.n)

    def say(self, level: int, message: str) -> None:
        """Log a line without tearing the bar."""
        self._bar.clear()
        log.log(level, printable(message))

    def close(self) -> None:
        self._bar.close()
