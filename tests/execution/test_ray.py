"""A real local Ray, on loopback and without usage reporting."""

import os
import signal
from contextlib import nullcontext, suppress
from functools import partial
from urllib.request import getproxies

import psutil
import pytest

from flair_ranker import ModelSelector, RankerError
from flair_ranker.budget import Budget
from flair_ranker.execution import backends
from flair_ranker.execution.backends import open_backend
from tests import tiny

ray = pytest.importorskip("ray", reason="Ray is in the ray extra")


@pytest.fixture(scope="module")
def cluster():
    """One local Ray for all tests. Gives the function that runs a call in its driver."""
    from flair_ranker.execution import on_ray, ray_driver

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with on_ray.open_ray("cpu") as backend:
            driver = psutil.Process(backend._ask(os.getpid))
            patch.setattr(ray_driver, "child_process", lambda: nullcontext(backend._ask))
            patch.setattr(ray_driver, "start", dict)
            yield backend._ask
            started = driver.children(recursive=True)
    assert not ray.is_initialized()
    assert not driver.is_running()
    alive = psutil.wait_procs(started, timeout=5)[1]
    assert [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_the_local_ray_keeps_to_this_machine_though_ray_was_imported_first(cluster):
    assert [node["NodeManagerAddress"] for node in cluster(ray.nodes)] == ["127.0.0.1"]
    assert cluster(partial(os.getenv, "RAY_USAGE_STATS_ENABLED")) == "0"
    assert cluster(partial(os.getenv, "http_proxy")).startswith("http://127.0.0.1:")
    addresses = set()
    for process in psutil.Process(cluster(os.getpid)).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"}
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


def test_an_error_in_the_driver_comes_back_and_the_driver_lives_on(cluster):
    with pytest.raises(RuntimeError, match="ValueError: invalid literal"):
        cluster(partial(int, "x"))
    assert cluster(ray.is_initialized)


@pytest.mark.slow
def test_workers_have_the_callers_proxy_settings(cluster):
    with open_backend("ray", "cpu") as backend:
        assert dict(backend.run({"proxies": getproxies}, Budget())) == {"proxies": getproxies()}


@pytest.mark.slow
def test_a_ray_that_the_caller_started_is_used_and_left_running(cluster, bert):
    rank = partial(ModelSelector.rank, ModelSelector(tiny.graded_corpus(40)), bert, cache=False, precision="float32")
    assert cluster(partial(rank, backend="ray")).best.score == pytest.approx(rank().best.score, abs=1e-4)
    assert cluster(ray.is_initialized)


@pytest.mark.parametrize("strategy", ["full", "race"])
def test_ray_gives_the_local_scores(strategy, cluster, graded, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    selector, options = ModelSelector(tiny.graded_corpus(500)), {"strategy": strategy, "estimator": "probe"}
    models = [*graded[:3], tmp_path]
    here, there = (selector.rank(models, backend=name, cache=False, **options) for name in ("local", "ray"))
    assert [(e.model, e.examples, e.precision) for e in there] == [(e.model, e.examples, e.precision) for e in here]
    assert [e.interval[0] for e in there] == pytest.approx([e.interval[0] for e in here], abs=1e-4)
    assert there.failures == here.failures != ()


@pytest.mark.slow
def test_a_killed_worker_costs_a_retry(cluster, bert, tmp_path):
    marker, driver = str(tmp_path / "killed"), os.getpid()

    class DiesOnce:
        def score(self, features, targets):
            if os.getpid() != driver and not os.path.exists(marker):
                open(marker, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            return float(features.std())

    selector = tiny.selector("text_classification")
    here, there = (selector.rank(bert, estimator=DiesOnce(), backend=name).best for name in ("local", "ray"))
    assert os.path.exists(marker)
    assert there.score == pytest.approx(here.score)


def test_a_shortlist_trains_on_ray(cluster, graded, tmp_path):
    selector = tiny.selector("text_classification")
    ranking, options = selector.rank(graded[:2]), {"top_k": 2, "max_epochs": 2, "use_amp": False}
    here, there = (selector.fine_tune(tmp_path / name, ranking, backend=name, **options) for name in ("local", "ray"))
    assert (there.finalists, there.test_score) == (here.finalists, here.test_score)
    assert (there.path.is_file(), (tmp_path / "ray" / "training.log").is_file()) == (True, True)


def test_a_time_budget_holds_on_ray(cluster, graded, tmp_path):
    options = {"top_k": 2, "time_budget": 600, "strategy": "full", "max_epochs": 1, "backend": "ray"}
    result = tiny.selector("text_classification").fine_tune(tmp_path, graded[:2], **options)
    assert (len(result.finalists), "did best on dev" in result.reason, result.steps > 0) == (2, True, True)


def test_trials_run_on_ray(cluster, graded):
    ranking = tiny.selector("text_classification", train=16).rank(graded[:2], strategy="trial", backend="ray")
    assert [entry.trial_score is not None for entry in ranking] == [True, True]


def test_a_device_that_the_cluster_lacks_is_refused(cluster, bert, tmp_path):
    selector = tiny.selector("text_classification")
    with pytest.raises(ValueError, match="On this Ray, device must be"):
        selector.rank(bert, backend="ray", device="cuda:3")
    with pytest.raises(ValueError, match="On this Ray, device must be"):
        selector.fine_tune(tmp_path, bert, backend="ray", device="cuda:3")


def test_the_time_limit_holds_while_waiting_for_a_worker(cluster, bert):
    with pytest.raises(RuntimeError, match="RankerError: No Ray worker was ready"):
        cluster(partial(ModelSelector(tiny.graded_corpus(40)).rank, bert, backend="ray", time_limit=1e-9))


def test_a_ranking_from_the_cache_starts_no_ray(bert, monkeypatch):
    selector = tiny.selector("text_classification")
    selector.rank(bert)
    monkeypatch.setattr("flair_ranker.execution.ray_driver.child_process", lambda: pytest.fail("Ray was started"))
    assert selector.rank(bert, backend="ray").best.cached


def test_without_ray_the_extra_is_named(bert, monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.raises(RankerError, match=r"flair-ranker\[ray\]"):
        tiny.selector("text_classification").rank(bert, backend="ray")
