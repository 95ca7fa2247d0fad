"""Each diagnostic, on synthetic data where it must show something and where it must not."""

import numpy as np
import pytest
import torch

from flair_ranker.analysis import diagnostics
from flair_ranker.analysis.description_length import description_length
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.inputs import read_targets
from flair_ranker.estimators.scalar_mix import learn_weights

N = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kept(features):
    return FeatureRows(torch.tensor(features), torch.arange(len(features)), torch.arange(len(features)) // 3)


def test_anisotropy_is_the_mean_cosine_between_groups(rng):
    x, groups = rng.normal(size=(60, 8)) + 0.5, np.arange(60) // 4
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    expected = (unit @ unit.T)[groups[:, None] != groups].mean()
    assert diagnostics.anisotropy(torch.tensor(x), torch.tensor(groups)) == pytest.approx(expected)


@pytest.mark.parametrize(("offset", "expected"), [(0, 0), (30, 1)])
def test_anisotropy_tells_a_cone_from_a_sphere(offset, expected, rng):
    rows = kept(rng.normal(size=(N, 16)) + offset)
    assert diagnostics.anisotropy(rows.features, rows.groups) == pytest.approx(expected, abs=0.01)


def test_cka_sees_through_rotation_and_scale_and_finds_nothing_in_wide_noise(rng):
    x, noise = rng.normal(size=(2, 100, 400))
    turned = 7 * x @ np.linalg.qr(rng.normal(size=(400, 400)))[0] + 3
    cka = diagnostics.linear_cka([torch.tensor(layer) for layer in (x, turned, noise)])
    assert cka[0].tolist() == pytest.approx([1, 1, 0], abs=0.04)


def test_on_many_rows_cka_is_the_published_ratio(rng):
    x = rng.normal(size=(1500, 5))
    y = x @ rng.normal(size=(5, 4)) + 2 * rng.normal(size=(1500, 4))
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    expected = np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)
    assert float(diagnostics.linear_cka([torch.tensor(x), torch.tensor(y)])[0, 1]) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("knows_the_task", "low", "high"), [(True, 0.6, 1.0), (False, -0.05, 0.05)])
def test_selectivity_tells_the_task_from_memorised_words(knows_the_task, low, high, rng):
    words = rng.integers(40, size=N)
    labels = words % 3
    features = np.eye(3)[labels] if knows_the_task else np.eye(40)[words]
    targets = read_targets(labels)
    random_labels = diagnostics.control_targets(targets, words.tolist(), seed=0)
    assert all(len(set(random_labels.values[words == word].tolist())) == 1 for word in range(40))
    assert (
        low
        < diagnostics.selectivity(kept(features + 0.05 * rng.normal(size=features.shape)), targets, random_labels)
        < high
    )


def targets_of(kind, x):
    return {"classes": x[:, :4].argmax(axis=1), "numbers": x[:, 0] * 1e6, "sets": (x[:, :3] > 0.5).astype(int)}[kind]


@pytest.mark.parametrize("kind", ["classes", "numbers", "sets"])
def test_only_features_that_hold_the_labels_shorten_their_code(kind, rng):
    x, noise = rng.normal(size=(2, N, 10))
    targets = read_targets(targets_of(kind, x))
    (informed, blind), (wasted, same) = (description_length(kept(features), targets) for features in (x, noise))
    assert blind == same
    assert blind / informed > 1.8
    assert 0.9 < blind / wasted < 1.01


def test_without_features_a_label_costs_its_entropy(rng):
    labels = rng.choice(3, size=3000, p=[0.5, 0.25, 0.25])
    assert description_length(kept(np.ones((3000, 2))), read_targets(labels)) == pytest.approx((1.5, 1.5), abs=0.04)


@pytest.mark.parametrize("rows", [60, N])
def test_the_mix_finds_the_layer_with_the_signal(rows, rng):
    layers = torch.tensor(rng.normal(size=(5, rows, 40)))
    y = torch.tensor(rng.normal(size=(rows, 1)))
    layers[3] += 0.6 * y
    assert learn_weights(layers, y, torch.arange(rows) % 2 == 0)[3] > 0.6


def test_the_mix_stays_even_where_layers_are_equally_good(rng):
    y = torch.tensor(rng.normal(size=(N, 1)))
    weights = learn_weights(torch.tensor(rng.normal(size=(5, N, 20))) + 0.2 * y, y, torch.arange(N) % 2 == 0)
    assert weights.tolist() == pytest.approx([0.2] * 5, abs=0.06)
