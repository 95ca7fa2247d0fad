import random
import string

import datasets
import pytest

from flair_ranker import ModelSelector, load_corpus
from flair_ranker.data.copies import near_copies
from flair_ranker.data.source import stats_of
from flair_ranker.loading import with_all_splits
from tests import tiny


def texts(count, length=20, seed=0):
    rng = random.Random(seed)
    return [
        " ".join("".join(rng.choices(string.ascii_lowercase, k=1 + n % 2)) for n in range(length)) for _ in range(count)
    ]


def copies(*rows):
    return len(near_copies([stats_of(*row) if isinstance(row, tuple) else stats_of(row) for row in rows]))


NEWS = "Oil prices rose sharply on Monday after the cartel said that it would cut its output next spring"


@pytest.mark.parametrize(
    "other",
    [
        f"{NEWS} #1234",
        f"RT @anna: {NEWS} https://t.co/x",
        NEWS.replace("Monday", "Friday"),
        f"BREAKING {NEWS} (Reuters)",
    ],
)
def test_a_decorated_or_lightly_changed_text_is_a_near_copy(other):
    assert copies(NEWS, other) == 1


def test_a_shared_topic_first_sentence_or_footer_is_not():
    assert copies(NEWS, "Oil prices fell on Monday after the cartel failed to agree on its output") == 0
    assert copies("how do I top up my card", "how do I activate my card") == 0
    assert copies((NEWS, "Oil is dearer"), (NEWS, "Oil is cheaper")) == 0
    assert copies(*(f"{text} {NEWS} {NEWS[::-1]}" for text in texts(50, 5))) == 0


def test_small_changes_do_not_chain_unlike_texts_together():
    words = [f"w{number}" for number in range(400)]
    rows = [stats_of(" ".join(words[start : start + 30])) for start in range(300)]
    assert len({near_copies(rows).get(row.key, row.key) for row in rows[::30]}) == 10


@pytest.fixture(scope="module")
def twice():
    """Random labels, which only a copy gives away."""
    rng, originals = random.Random(1), texts(60)
    labels = rng.choices("abcd", k=60)
    return datasets.Dataset.from_dict(
        {"text": [f"{t} #{rng.randrange(9999)}" for t in originals * 2], "label": labels * 2}
    )


@pytest.mark.filterwarnings("ignore:.*near-copies")
@pytest.mark.parametrize(("estimator", "most"), [("probe", 0.05), ("knn", 0.45)])
def test_near_copies_are_counted_and_give_a_random_model_no_score(estimator, most, twice, tmp_path):
    tiny.save_model("bert", tmp_path)
    ranking = ModelSelector(twice).rank(tmp_path, estimator=estimator)
    assert (ranking.data.duplicates, ranking.data.near_duplicates) == (60, 60)
    assert "60 train texts are near-copies" in str(ranking)
    assert ranking.best.score < most


def test_carved_splits_keep_near_copies_together(twice, tmp_path):
    twice.to_csv(tmp_path / "data.csv")
    (corpus,) = with_all_splits([load_corpus(tmp_path / "data.csv")], seed=0)
    assert (corpus.check().leaked, len(corpus.test)) == ({"dev": 0, "test": 0}, 12)


@pytest.mark.filterwarnings("ignore:.*near-copies")
def test_a_near_copy_in_test_has_leaked(twice):
    splits = datasets.DatasetDict(train=twice.select(range(60)), test=twice.select(range(60, 70)))
    assert ModelSelector(splits).data.leaked == {"test": 10}
