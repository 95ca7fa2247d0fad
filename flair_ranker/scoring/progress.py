"""One progress bar over all candidates, so that the time remaining is that of the whole round."""

import logging
from collections.abc import Sequence

from tqdm.auto import tqdm

from flair_ranker.encoders.base import Encoder, forward_cost
from flair_ranker.log import log, printable


class Progress:
    def __init__(self, candidates: Sequence[Encoder]) -> None:
        self._costs = {candidate.name: forward_cost(candidate) for candidate in candidates}
        self._done: dict[str, int] = {}
        self._bar = tqdm(
            total=sum(self._costs.values()),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left",
            smoothing=0,
            miniters=0,
            mininterval=0.5,
            leave=False,
            disable=not candidates or not log.isEnabledFor(logging.INFO),
        )

    def advance(self, name: str, share: float) -> None:
        """`share` of this model's work is done."""
        if name not in self._done:
            self._bar.set_description_str(f"[{len(self._done) + 1}/{len(self._costs)}] {printable(name)}")
        self._done[name] = int(min(share, 1.0) * self._costs[name])
        self._bar.update(sum(self._done.values()) - self._bar.n)

    def say(self, level: int, message: str) -> None:
        """Log a line without tearing the bar."""
        self._bar.clear()
        log.log(level, printable(message))

    def close(self) -> None:
        self._bar.close()
