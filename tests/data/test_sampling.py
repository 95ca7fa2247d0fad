from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker import RankerError
from flair_ranker.data.sampling import draw, sample_size

CLASSES = [["common"]] * 700 + [["other"]] * 297 + [["rare"]] * 3


@given(st.integers(0, 10_000))
def test_a_rare_class_is_kept_and_the_seed_fixes_the_sample(seed):
    rows = draw(CLASSES, 100, seed)
    assert len(set(rows)) == len(rows) == 100
    assert Counter(CLASSES[row][0] for row in rows)["rare"] == 3
    assert rows == draw(CLASSES, 100, seed) != draw(CLASSES, 100, seed + 1)


def test_common_classes_keep_their_proportions():
    drawn = Counter(CLASSES[row][0] for seed in range(30) for row in draw(CLASSES, 200, seed))
    assert drawn["common"] / drawn.total() == pytest.approx(0.7, abs=0.03)


def test_a_sample_too_small_for_all_classes_is_refused():
    assert {CLASSES[row][0] for row in draw(CLASSES, 3, 0)} == {"common", "other", "rare"}
    with pytest.raises(RankerError, match="cannot hold all 3 classes"):
        draw(CLASSES, 2, 0)


@pytest.mark.parametrize(("fraction", "cap", "size"), [(None, None, 500), (0.1, 80, 50), (0.5, 80, 80), (1, 900, 500)])
def test_the_smaller_limit_decides(fraction, cap, size):
    assert sample_size(500, fraction, cap) == size
