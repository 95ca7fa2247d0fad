"""What holds for every estimator."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker import RankerError
from flair_ranker.estimators import KNN, HScore, LogME, Probe
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.inputs import read_targets
from flair_ranker.estimators.moments import MomentAccumulator

every_estimator = pytest.mark.parametrize("estimator", [HScore(), LogME(), KNN()], ids=lambda e: e.name)
Y = np.arange(90) % 3
NOISE = np.random.default_rng(0).normal(size=(90, 6)) * np.linspace(0.3, 3, 6)
X = NOISE + 2 * np.eye(6)[Y]


@every_estimator
def test_informative_features_beat_noise(estimator):
    assert estimator.score(X, Y) > estimator.score(NOISE, Y) + 0.2


@every_estimator
def test_array_type_row_order_and_class_numbers_do_not_matter(estimator):
    expected = pytest.approx(estimator.score(X, Y), abs=1e-9)
    assert estimator.score(torch.tensor(X, requires_grad=True), torch.tensor(Y)) == expected
    assert estimator.score(X.tolist(), Y.tolist()) == expected
    assert estimator.score(X[::-1], Y[::-1]) == expected
    assert estimator.score(X, np.array([7, -1, 1])[Y]) == expected


@every_estimator
def test_the_arrays_are_left_alone(estimator):
    x, y = X.copy(), Y.copy()
    assert type(estimator.score(x, y)) is float
    assert (x == X).all()
    assert (y == Y).all()


@every_estimator
@pytest.mark.parametrize("value", [0.0, 5.0])
def test_constant_features_get_a_finite_low_score(estimator, value):
    assert -np.inf < estimator.score(np.full_like(X, value), Y) < estimator.score(X, Y)


@every_estimator
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y[:-1], "one row for each"),
        (X[:, 0], Y, r"\[rows, width\]"),
        (X * np.nan, Y, "features hold NaN"),
        (X, Y * np.nan, "targets hold NaN"),
        (X, Y * 0 + 4, "Every target is 4"),
        (X, Y.astype(str), "classes as integers"),
        (X, np.stack([Y, Y], axis=1), "only 0 and 1"),
        (X[:1], Y[:1], "at least 2 rows"),
    ],
)
def test_bad_arrays_are_refused(estimator, x, y, message):
    with pytest.raises(RankerError, match=message) as caught:
        estimator.score(x, y)
    assert isinstance(caught.value, ValueError)


def test_hscore_refuses_regression_and_names_logme():
    with pytest.raises(RankerError, match="LogME"):
        HScore().score(X, X[:, 0])


def test_knn_needs_enough_neighbours():
    with pytest.raises(RankerError, match="only 2"):
        KNN().score(X[:3], Y[:3])


@given(
    st.integers(0, 1000),
    st.integers(1, 90),
    st.sampled_from([(HScore(), Y), (Probe(), Y), (LogME(), Y), (LogME(), Y + X[:, 5] ** 2)]),
)
def test_streaming_in_any_order_equals_one_batch(seed, batch_size, case):
    estimator, y = case
    x = torch.tensor(X + 1e4)
    accumulator = MomentAccumulator(read_targets(y))
    for rows in torch.randperm(90, generator=torch.Generator().manual_seed(seed)).split(batch_size):
        accumulator.add(x[rows], rows)
    streamed = estimator._estimate(accumulator.result(), FeatureRows(x, torch.arange(90), torch.arange(90)))
    assert streamed.score == pytest.approx(estimator.score(x, y), abs=1e-9)
