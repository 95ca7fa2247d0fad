"""The probe against scikit-learn, and every estimator's intervals against simulation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from flair_ranker.estimators import KNN, HScore, LogME, Probe
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.inputs import read_targets
from flair_ranker.estimators.moments import MomentAccumulator
from flair_ranker.estimators.probe import HeldOutRidge


def ridge_of(x, y, groups):
    accumulator, rows = MomentAccumulator(read_targets(y)), torch.arange(len(y))
    accumulator.add(torch.tensor(x), rows)
    return HeldOutRidge(accumulator.result(), FeatureRows(torch.tensor(x), rows, torch.tensor(groups)))


@given(st.integers(0, 10**6), st.sampled_from([2, 12, 60]), st.sampled_from([3, 30]), st.sampled_from([0, 1e4]))
def test_held_out_residuals_equal_those_of_refitting(seed, width, group_count, offset):
    rng = np.random.default_rng(seed)
    x, y, groups = rng.normal(size=(30, width)) + offset, rng.normal(size=(30, 2)), rng.integers(group_count, size=30)
    other, ridge = x + rng.normal(size=x.shape), ridge_of(x, y, groups)
    same, changed = np.empty((2, 30, 2))
    for train, test in LeaveOneGroupOut().split(x, y, groups):
        model = Ridge(0.7).fit(x[train], y[train])
        same[test], changed[test] = model.predict(x[test]), model.predict(other[test])
    assert ridge.residuals(0.7).numpy() == pytest.approx(y - same, abs=1e-6)
    assert ridge.residuals_with(torch.tensor(other), 0.7).numpy() == pytest.approx(y - changed, abs=1e-6)
    assert ridge.predict(torch.tensor(other), 0.7).numpy() == pytest.approx(
        Ridge(0.7).fit(x, y).predict(other), abs=1e-6
    )


@pytest.mark.parametrize("width", [5, 70])
def test_the_score_is_the_best_cross_validated_share_of_variance(width):
    rng = np.random.default_rng(0)
    labels, groups = rng.integers(3, size=48), np.arange(48) // 6
    x, y = rng.normal(size=(48, width)) + np.eye(3, width)[labels] * 3, np.eye(3)[labels]

    def loss(penalty):
        return np.square(y - cross_val_predict(Ridge(penalty), x, y, groups=groups, cv=LeaveOneGroupOut())).sum()

    penalties = 48 * x.var(axis=0).mean() * 10 ** np.arange(-4.75, 2.8, 0.25)
    assert Probe().score(x, labels, groups=groups) == pytest.approx(
        1 - min(map(loss, penalties)) / loss(1e30), abs=1e-6
    )


def test_copies_leak_unless_they_share_a_group():
    rng, groups = np.random.default_rng(0), np.arange(120) // 2
    x, y = rng.normal(size=(60, 100))[groups], rng.integers(2, size=60)[groups]
    assert Probe().score(x, y, groups=groups) < 0.1 < 0.9 < Probe().score(x, y)


@pytest.mark.parametrize("width", [8, 100, 400])
def test_random_labels_score_near_zero_at_any_width(width):
    rng = np.random.default_rng(0)
    assert (
        0 <= np.mean([Probe().score(rng.normal(size=(100, width)), rng.integers(4, size=100)) for _ in range(8)]) < 0.02
    )


def test_the_units_of_features_and_targets_do_not_matter():
    x, noise = np.random.default_rng(0).normal(size=(2, 80, 6))
    y = (x + noise)[:, :2]
    assert Probe().score(x * 1e-6 + 5, y * [1e9, 1] - 3) == pytest.approx(Probe().score(x, y), abs=1e-6)


def test_one_group_is_refused():
    with pytest.raises(ValueError, match="only one"):
        Probe().score(np.eye(4), [0, 1, 0, 1], groups=[7] * 4)


@pytest.mark.parametrize("estimator", [Probe(), HScore(), LogME(), KNN()], ids=lambda estimator: estimator.name)
@pytest.mark.parametrize(("texts", "words", "width"), [(200, 1, 10), (80, 1, 100), (50, 5, 20)])
def test_intervals_cover_the_mean_over_samples(estimator, texts, words, width):
    rng, groups = np.random.default_rng(0), np.arange(texts * words) // words
    centres, scores, errors = 2 * rng.normal(size=(3, width)) / width**0.5, [], []
    for _ in range(120):
        y = rng.integers(3, size=len(groups))
        x = centres[y] + rng.normal(size=(len(y), width)) + 0.7 * rng.normal(size=(texts, width))[groups]
        x, y = torch.tensor(x * np.linspace(0.3, 2, width) + 3), read_targets(y)
        if isinstance(estimator, KNN):
            estimate = estimator._estimate(x, y, torch.arange(len(y)))
        else:
            estimate = estimator._on_all_rows(x, y, torch.tensor(groups))
        scores.append(estimate.score)
        errors.append(np.linalg.norm(np.bincount(groups, estimate.errors().numpy())))
    assert np.mean(np.abs(scores - np.mean(scores)) < 2 * np.array(errors)) > 0.88
    assert np.mean(errors) < 1.5 * np.std(scores)
