import pytest
from datasets import Dataset

from flair_ranker import ModelSelector, RankerError
from tests import tiny


def report(labels, **options):
    table = Dataset.from_dict({"text": [f"text {row}" for row in range(len(labels))], "label": labels})
    return ModelSelector(table, **options).data


@pytest.mark.parametrize("task", [task for task in tiny.TASKS if task != "span_classification"])
def test_each_task_is_detected_and_logged(task, flair_log):
    assert ModelSelector(tiny.corpus(task), "y").data.task == task
    assert f"Task: {task} of 'y'" in flair_log.text


@pytest.mark.parametrize("ratings", [[1, 2, 1, 2], [1.0, 2.0, 1.0, 2.0], ["1", "2", "1", "2"]])
def test_whole_numbers_are_classes_unless_regression_is_asked_for(ratings, flair_log):
    assert report(ratings).labels == {"1": 2, "2": 2}
    assert "task='regression'" in flair_log.text
    for name in ("regression", "text_regression", "Text regression"):
        assert report(ratings, task=name).task == "text_regression"


def test_fractional_codes_can_be_classes():
    assert report(["1.1", "1.10"] * 2, task="classification").labels == {"1.1": 2, "1.10": 2}


def test_nan_is_a_gap_among_numbers_and_a_class_among_names():
    with pytest.warns(UserWarning, match="missing label"):
        assert report(["1", "2", "nan"] * 2).labels == {"1": 2, "2": 2}
    assert report(["eng", "nan"] * 2).labels == {"eng": 2, "nan": 2}


def test_spans_can_be_tagged_word_by_word():
    labels = ModelSelector(tiny.corpus("span_tagging"), task="token_tagging").data.labels
    assert (labels["PER"], labels["LOC"]) == (80, 40)


def test_a_class_with_one_example_is_kept_and_named():
    with pytest.warns(UserWarning, match="single example: 'lonely'"):
        assert report(["a", "a", "b", "b", "lonely"]).used == 5


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "a", "a"], {}, "Every 'label' label in train is 'a'"),
        ([0.5, 0.5, 0.5], {}, "Every 'label' label in train is 0.5"),
        (["a", None], {}, "at least 2 usable"),
        (["0.5"] * 10 + ["n/a"], {}, "row 10 of train has 'n/a'"),
        ([0.5, float("inf")], {}, "finite number"),
        ([f"c{n // 2}" for n in range(20_004)], {}, "there may be 10,000"),
        ([["a", "b"], ["a"]], {"task": "classification"}, "Row 0 of train has several labels"),
        (list(range(200)), {}, "looks like an id"),
        (["a", "b"], {"task": "span_tagging"}, "Use 'text_classification' or 'text_regression' or"),
        (["a", "b"], {"task": "clasification"}, "Did you mean 'classification'"),
        (["a", "b"], {"dataset_downsample": 100}, "use max_examples"),
        (["a", "b"], {"dataset_downsample": 0}, "above 0"),
        (["a", "b"], {"max_examples": 0.5}, "whole number"),
        (["a", "b"], {"seed": None}, "seed must be"),
    ],
)
def test_labels_and_options_that_cannot_work_are_refused(labels, options, message):
    with pytest.raises(RankerError, match=message) as caught:
        report(labels, **options)
    assert isinstance(caught.value, ValueError)
