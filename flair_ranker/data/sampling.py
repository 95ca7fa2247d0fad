"""A seeded sample that keeps the rare classes."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from numbers import Real

from flair_ranker.errors import RankerValueError, option, whole_number

_KEPT_PER_CLASS = 3


def check_limits(fraction: float | None, cap: int | None) -> None:
    if fraction is not None and (isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 < fraction <= 1):
        raise RankerValueError(
            f"{option('dataset_downsample')} must be a fraction above 0 and at most 1; got {fraction!r}. "
            f"For a number of examples, use {option('max_examples')}."
        )
    if cap is not None:
        whole_number("max_examples", cap, minimum=2)


def sample_size(total: int, fraction: float | None, cap: int | None) -> int:
    size = total if fraction is None else max(round(total * fraction), 2)
    return min(size, total, cap or total)


def draw(classes: Sequence[Collection[str]], size: int, seed: int) -> list[int]:
    """Choose `size` rows, given the classes in each row.

    The sample is uniform, except that a class is first given up to three rows, rarest class first.
    """
    order = list(range(len(classes)))
    random.Random(seed).shuffle(order)
    members = defaultdict(list)
    for row in order:
        for name in set(classes[row]):
            members[name].append(row)

    chosen: set[int] = set()
    held: Counter[str] = Counter()
    rarest_first = sorted(members, key=lambda name: (len(members[name]), name))
    for wanted in range(1, _KEPT_PER_CLASS + 1):
        for name in rarest_first:
            if held[name] < min(wanted, len(members[name])) and (wanted == 1 or len(chosen) < size):
                row = next(row for row in members[name] if row not in chosen)
                chosen.add(row)
                held.update(set(classes[row]))
        if len(chosen) > size:
            raise RankerValueError(
                f"A sample of {size:,} examples cannot hold all {len(members):,} classes; that takes {len(chosen):,}. "
                f"Raise {option('max_examples')} or {option('dataset_downsample')}."
            )
    rest = [row for row in order if row not in chosen]
    return sorted([*chosen, *rest[: size - len(chosen)]])
