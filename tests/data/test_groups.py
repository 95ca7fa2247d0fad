"""Held-out parts are stratified, and keep the rows of a group together."""

import random
from collections import Counter

import datasets
import pandas as pd
import pytest

from flair_ranker import ModelSelector, load_corpus
from flair_ranker.data.carving import set_aside
from flair_ranker.loading import with_all_splits


def tickets(name="customer_id", customers=60, rows=5):
    """The label follows the customer, whose name is in each text. Nothing tells it for a new customer."""
    rng = random.Random(0)
    labels = [rng.choice("ab") for _ in range(customers)]
    words = ["".join(rng.choices("klmnop", k=5)) for _ in range(40)]
    return pd.DataFrame(
        {name: f"c{number}", "text": f"n{number} {' '.join(rng.sample(words, 2))}", "label": labels[number]}
        for number in range(customers)
        for _ in range(rows)
    )


def group_column_of(data, **options):
    lines = [line for line in ModelSelector(data, **options).data.detected if "held out together" in line]
    return lines[0].split("'")[1] if lines else None


@pytest.mark.parametrize("seed", range(10))
def test_a_part_has_the_classes_in_their_proportions_and_the_rare_ones_too(seed):
    names = ["common"] * 200 + ["some"] * 80 + ["few"] * 14 + ["rare"] * 3 + ["scarce"] * 2 + ["single"]
    test, dev = set_aside(range(300), [[name] for name in names], 2, seed)
    counts = Counter(names[row] for row in test)
    assert (counts["common"], counts["some"]) == (pytest.approx(20, abs=2), pytest.approx(8, abs=1))
    assert set(counts) == set(names) - {"single"}
    assert {names[row] for row in set(range(300)) - {*test, *dev}} == set(names)
    assert not set(test) & set(dev)


def test_many_rare_classes_do_not_crowd_out_the_common_one():
    names = ["common"] * 220 + [f"rare {row // 2}" for row in range(80)]
    (test,) = set_aside(range(300), [[name] for name in names], 1, 0)
    assert (len(test) <= 38, sum(names[row] == "common" for row in test) >= 18) == (True, True)


@pytest.mark.parametrize("options", [{}, {"group_column": "customer_id"}])
def test_no_customer_is_in_two_splits(options):
    (corpus,) = with_all_splits([load_corpus(tickets(), **options)], seed=0)
    train, dev, test = ({one[0].text for one in split} for split in (corpus.train, corpus.dev, corpus.test))
    assert (len(train | dev | test), len(train) + len(dev) + len(test), len(test) >= 6) == (60, 60, True)


def test_a_ranking_is_not_flattered_by_known_customers(bert):
    def baseline(**options):
        return ModelSelector(tickets(), **options).rank(bert, cache=False).baselines[0].measure

    assert baseline() < 0.7 < 0.9 < baseline(group_column=False)


@pytest.mark.parametrize("kind", [lambda frame: frame, datasets.Dataset.from_pandas])
def test_only_a_column_that_plainly_has_groups_is_taken(kind):
    for name in ("customer_id", "Author", "user name", "productId"):
        assert group_column_of(kind(tickets(name))) == name
    assert group_column_of(kind(tickets("user_rating")), label_column="label") is None
    assert group_column_of(kind(tickets("shop")), group_column="shop") == "shop"
    assert group_column_of(kind(tickets(rows=1))) is None
    assert group_column_of(kind(tickets(customers=5, rows=40))) is None
    numbered_classes = tickets("row_id").assign(label=lambda frame: "class " + frame["row_id"])
    assert group_column_of(kind(numbered_classes)) is None


@pytest.mark.parametrize("kind", [lambda frame: frame, datasets.Dataset.from_pandas])
@pytest.mark.parametrize(("name", "message"), [("shop", "group_column"), ("label", "holds the texts or the labels")])
def test_a_wrong_group_column_is_named(kind, name, message):
    with pytest.raises(ValueError, match=message):
        ModelSelector(kind(tickets()), label_column="label", group_column=name)


def test_documents_with_offsets_have_groups_too():
    frame = tickets().assign(label=[[[0, 5, "NAME"]]] * 300)
    frame["text"] = "Annas " + frame["text"]
    assert ModelSelector(frame)._tasks[0].groups.count(1.0) == 60


def test_a_given_test_split_that_shares_customers_gets_a_warning(bert, tmp_path):
    frame = tickets()
    frame["split"] = ["test" if row % 5 == 0 else "train" for row in range(len(frame))]
    result = ModelSelector(frame).fine_tune(tmp_path, bert, max_epochs=1)
    assert any("other rows of their 'customer_id' were trained on" in warning for warning in result.warnings)
