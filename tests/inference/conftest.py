from functools import cache

import pytest

from flair_ranker import ModelSelector
from flair_ranker.cli.main import main
from tests import tiny


@pytest.fixture(scope="session")
def saved(tiny_model, tmp_path_factory):
    """Gives the base path of a model that has learned a task."""

    @cache
    def train(task, family="bert", **options):
        folder = tmp_path_factory.mktemp(task)
        selector = ModelSelector(
            tiny.corpus(task, train=120, held_out=0), "y", task=task, segment_ids=options.pop("segment_ids", False)
        )
        options = {name: dict(value) if isinstance(value, tuple) else value for name, value in options.items()}
        # Mixed precision only slows a model as small as this.
        quick = {"max_epochs": 4, "learning_rate": 5e-3, "use_amp": False}
        selector.fine_tune(folder, tiny_model(family), **quick | options)
        return folder

    return train


@pytest.fixture
def run(capsys):
    def call(*argv):
        capsys.readouterr()
        return main(list(map(str, argv))), *capsys.readouterr()

    return call
