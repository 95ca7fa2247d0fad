"""Each estimator against a dense formula that shares no code with it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import multivariate_normal, pearsonr
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import f1_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from flair_ranker.estimators import KNN, HScore, LogME

SEEDS = st.integers(0, 10_000)
SHAPES = st.sampled_from([(60, 5), (40, 39), (40, 40), (20, 50), (12, 200)])
OFFSETS = st.sampled_from([0.0, 3.0, 1e3, 1e6])


def data(seed, shape, offset=0.0, classes=3):
    rng = np.random.default_rng(seed)
    rows, width = shape
    y = rng.permutation(np.arange(rows) % classes)
    x = (rng.normal(size=shape) + 0.7 * rng.normal(size=(classes, width))[y]) * rng.uniform(0.3, 3, width)
    return x + offset * rng.normal(size=width), y


def dense_hscore(x, y):
    x = x - x.mean(axis=0)
    covariance, shrinkage = ledoit_wolf(x)
    between = sum((y == c).sum() * np.outer(x[y == c].mean(axis=0), x[y == c].mean(axis=0)) for c in set(y))
    return (1 - shrinkage) * np.trace(np.linalg.inv(covariance) @ between / (len(x) - 1))


def dense_evidence(x, y):
    """The highest log density per row of y ~ N(0, v (t XX' + I)), from the full n x n decomposition."""
    n = len(x)
    basis, singular, _ = np.linalg.svd(x)
    spectrum, projected = np.pad(singular**2, (0, n - len(singular))), (basis.T @ y) ** 2

    def loss(log_t):
        variances = np.exp(log_t) * spectrum + 1
        variances *= np.mean(projected / variances)
        return np.mean(np.log(2 * np.pi * variances) + projected / variances) / 2

    start = min(np.arange(-70, 40, 0.2), key=loss)
    return -minimize_scalar(loss, bounds=(start - 0.2, start + 0.2), options={"xatol": 1e-9}).fun


@given(SEEDS, SHAPES, OFFSETS)
def test_hscore_equals_the_dense_formula(seed, shape, offset):
    x, y = data(seed, shape, offset)
    assert HScore().score(x, y) == pytest.approx(dense_hscore(x, y), abs=1e-7)


@given(SEEDS, SHAPES, OFFSETS)
def test_logme_of_classes_equals_the_dense_evidence(seed, shape, offset):
    x, y = data(seed, shape, offset)
    expected = np.mean([dense_evidence(x, (y == c).astype(float)) for c in range(3)])
    assert LogME().score(x, y) == pytest.approx(expected, abs=1e-6)


@given(SEEDS, SHAPES, OFFSETS)
def test_logme_of_regression_equals_the_dense_evidence(seed, shape, offset):
    x, classes = data(seed, shape, offset)
    y = np.random.default_rng(seed).normal(size=(len(x), 2)) + classes[:, None] + [0, 50]
    expected = np.mean([dense_evidence(x, column) for column in y.T])
    assert LogME().score(x, y) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", [(40, 6), (25, 60)])
def test_logme_is_the_maximum_of_scipys_gaussian_density(shape):
    x, classes = data(1, shape, offset=1.0)
    y = classes + np.random.default_rng(2).normal(size=len(x))

    def loss(logs):
        covariance = np.exp(logs[0]) * x @ x.T + np.exp(logs[1]) * np.eye(len(x))
        return -multivariate_normal(cov=covariance).logpdf(y) / len(x)

    best = minimize(loss, [-3, 0], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-11})
    assert LogME().score(x, y) == pytest.approx(-best.fun, abs=1e-6)


def test_float32_features_with_an_offset_lose_nothing():
    x, y = data(0, (300, 20), offset=1e4)
    x = x.astype(np.float32)
    assert HScore().score(x, y) == pytest.approx(dense_hscore(x.astype(float), y), abs=1e-7)
    assert KNN().score(x, y) == KNN().score(x.astype(float), y)


def test_a_few_repeated_rows_do_not_inflate_logme_when_the_features_are_wider_than_long():
    x, y = data(0, (60, 200))
    repeated = [*range(60), 0, 1, 2, 3]
    assert LogME().score(x[repeated], y[repeated]) == pytest.approx(LogME().score(x, y), abs=0.03)


def test_logme_ranks_an_exact_fit_above_a_close_one():
    x = np.random.default_rng(0).normal(size=(100, 4))
    assert LogME().score(x, x[:, 0]) > LogME().score(x, x[:, 0] + 0.01 * np.sin(np.arange(100))) + 3


def test_multi_label_scores_agree_with_classes_when_each_row_has_one_label():
    x, y = data(0, (60, 5))
    for estimator in (HScore(), LogME()):
        assert estimator.score(x, np.eye(3, dtype=int)[y]) == pytest.approx(estimator.score(x, y), abs=1e-9)


@pytest.mark.parametrize("offset", [0.0, 1e6])
@pytest.mark.parametrize("shape", [(50, 4), (20, 50)])
def test_knn_equals_scikit_learns_leave_one_out(shape, offset):
    x, y = data(3, shape, classes=2)
    numbers = y + x[:, 0]
    labels = np.stack([y, x[:, 1] > 0], axis=1).astype(int)

    def predicted(model, targets):
        return cross_val_predict(model(3), x, targets, cv=LeaveOneOut())

    assert KNN().score(x + offset, y) == pytest.approx(np.mean(predicted(KNeighborsClassifier, y) == y))
    assert KNN().score(x + offset, numbers) == pytest.approx(
        pearsonr(predicted(KNeighborsRegressor, numbers), numbers)[0]
    )
    expected = f1_score(labels, predicted(KNeighborsClassifier, labels), average="micro")
    assert KNN().score(x + offset, labels) == pytest.approx(expected)


def test_a_tied_knn_vote_goes_to_the_nearest_neighbour():
    x = np.array([[0.0], [0.1], [1.0], [3.0]])
    # The first two rows each see three classes. The last two are outvoted.
    assert KNN().score(x, np.array([2, 2, 0, 1])) == 0.5


def test_knn_leaves_a_group_out_together():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 4)
    x, y = rng.normal(size=(100, 5))[groups], rng.integers(2, size=100)[groups]
    assert KNN().score(x, y) == 1.0
    assert KNN().score(x, y, groups=groups) < 0.65


def test_knn_in_blocks_equals_knn_at_once(monkeypatch):
    x, y = data(0, (50, 4))
    whole = KNN().score(x, y)
    monkeypatch.setattr("flair_ranker.estimators.knn._DISTANCES_AT_ONCE", 350)
    assert KNN().score(x, y) == whole
