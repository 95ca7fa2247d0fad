"""Torch and Flair are imported inside the fixtures, since the process that hands out the tests also reads this file."""

import gc
import logging
import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# The package keeps few compiled kernels, to save memory. A tiny model would spend its time on compiling them again.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# They are handed out first, so that no process is left with a long file while the other has nothing to do.
LONGEST_FILES = [
    "tests/search/test_budget.py",
    "tests/execution/test_ray.py",
    "tests/test_tutorials.py",
    "tests/training/test_run.py",
    "tests/test_real_models.py",
    "tests/cli/test_command.py",
    "tests/execution/test_cache.py",
    "tests/search/",
    "tests/inference/",
    "tests/training/",
    "tests/results/",
    "tests/analysis/",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def place(item):
        places = (number for number, start in enumerate(LONGEST_FILES) if item.nodeid.startswith(start))
        return next(places, len(LONGEST_FILES))

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking all that torch and transformers import, then and later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The same for what earlier files have imported, and after a test that has unfrozen it all."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """No test sees the user's cache, or another test's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FLAIR_RANKER_CACHE", str(folder))
    return folder


@pytest.fixture(scope="module", autouse=True)
def large_corpora(request):
    """Every corpus here is small, and would be cross-validated. That is left to the files with SMALL_CORPORA."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "SMALL_CORPORA", False):
            patch.setattr("flair_ranker.training.method.SMALL", 0)
        yield


@pytest.fixture(scope="module")
def many_labels():
    """Small text classifiers are trained in Flair's loop, and ranked in the usual pool."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flair_ranker.training.method._FEW_LABELS", 0)
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny random model of a family."""
    from tests import tiny

    @cache
    def folder(family="bert", seed=0):
        return tiny.save_model(family, tmp_path_factory.mktemp(family), seed)

    return folder


@pytest.fixture(scope="session")
def bert(tiny_model):
    return tiny_model("bert")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public corpora are not in ../shared/data (see docs/benchmarks.md)")
    return folder


@pytest.fixture
def flair_log(caplog):
    """Flair's logger does not propagate to the root, where caplog listens."""
    import flair

    flair.logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger="flair"):
        yield caplog
    flair.logger.removeHandler(caplog.handler)


class Recorder:
    """An estimator that keeps what it is given."""

    def __init__(self):
        self.features, self.targets = [], None

    def score(self, features, targets):
        if self.targets is None or len(targets) >= len(self.targets):  # The calls for the interval have fewer rows.
            self.features.append(features)
            self.targets = targets
        return float(features.std())


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    """Five tiny models, best first, for `tiny.graded_corpus`."""
    from tests import tiny

    return tiny.graded_models(tmp_path_factory.mktemp("graded"), [6, 3, 1.5, 0.7, 0])


@pytest.fixture(scope="session")
def close(graded, tmp_path_factory):
    """As `graded`, but the first two are too close to call on a small sample."""
    from tests import tiny

    return [graded[0], *tiny.graded_models(tmp_path_factory.mktemp("close"), [0, 6])[1:], *graded[2:]]


@pytest.fixture
def loads(monkeypatch):
    """The names of the models whose weights were loaded for ranking."""
    from flair_ranker.encoders.transformer import Transformer

    names, extractor = [], Transformer.extractor

    def noting(encoder, *queries):
        names.append(encoder.name)
        return extractor(encoder, *queries)

    monkeypatch.setattr(Transformer, "extractor", noting)
    return names
