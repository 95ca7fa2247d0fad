"""The texts on which a quantised model is checked: the user's from its base path, or else built-in ones."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from flair_ranker.inference.base_head import BaseHead
from flair_ranker.results.run_files import is_run_file
from flair_ranker.standalone.lines import in_parts

_HELD_OUT = ("dev.tsv", "test.tsv")
_TRAINED_ON = ("cross_validation.tsv",)
_FEWEST_TEXTS = 20  # Fewer tell less than the built-in ones.
_ENOUGH_ROWS = 1000  # With so many, the next table is left alone.
# A language model wrote these.
_SENTENCES = """\
Anna Smith moved to Paris in 2019, and she doesn't regret it.
My parcel was due on Monday and still has not arrived.
How do I change the PIN of my new card?
The European Central Bank raised its main rate by 0.25 points on Thursday.
absolutely loved the film, best thing i've seen all year!!
Apple and Samsung settled their patent dispute in California.
The soup was cold, the waiter was rude, and we waited an hour for the bill.
Real Madrid beat Liverpool 3-1 in the final in Kyiv.
Can you book a table for four at 7 pm tomorrow?
Patients who took 50 mg of aspirin daily had fewer strokes than the control group.
@maria_g see you at the Coldplay gig in Manchester tonight #excited
The tenant shall pay the rent no later than the third day of each month.
A man is playing a guitar on a stage.
Error 502: the server closed the connection before it sent a response.
Angela Merkel traf am Dienstag in Berlin den französischen Präsidenten.
I was charged twice, please refund the second payment.
NASA plans to send two astronauts to the Moon with the Orion capsule.
Not bad, but the battery barely lasts a day.
What will the weather be like in Tokyo this weekend?
Marie Curie won the Nobel Prize in Chemistry for her work on radium.
ugh stuck in traffic again, what a great start to the week
Shares of Toyota fell 4% after the company cut its forecast.
El hotel está cerca de la playa de Valencia, pero las habitaciones son pequeñas.
Two children are running through the snow with their dog.
Thanks, that solved it!
The United Nations called for a ceasefire, Reuters reported from Geneva.
I forgot my password and the reset link has expired.
Enzymes such as amylase break starch down into sugars.
Who wrote The Lord of the Rings?
Le train pour Lyon a été annulé sans aucune explication.
Just finished Breaking Bad on Netflix and I don't know what to do with my life
Please find attached invoice no. 4471, payable within 30 days.
Heavy rain flooded parts of Mumbai, and thousands had to leave their homes.
This update is useless, the app crashes every time I open it.
我明天要去北京开会。
Senator John Miller of Ohio voted against the bill.
Is there a fee if I send money to another country?
The new Xbox is $499 at Walmart, see https://example.com/deals
Вчера в Москве открылась новая выставка.
I am so sorry for your loss, and I hope you are not alone.
""".splitlines()


class CheckText(NamedTuple):
    text: Any  # A string, or a pair of strings.
    gold: Any = None  # In the form of a prediction's value.


def built_in_texts(head: BaseHead) -> list[CheckText]:
    """Each sentence, and then 360 texts of two. They have no labels."""
    size = len(_SENTENCES)
    pairs = [(_SENTENCES[row], _SENTENCES[(row + shift) % size]) for shift in range(1, 11) for row in range(size)]
    if head.labeller.reads_pairs:
        return list(map(CheckText, pairs))
    return list(map(CheckText, [*_SENTENCES, *map(" ".join, pairs[size:])]))


def users_texts(model_file: Path | None, head: BaseHead) -> list[CheckText]:
    """A seeded sample of the texts that `fine_tune` scored. There are none for a model outside its base path.

    Those of the folds come without labels: the model was trained on them, so a score would be too high.
    """
    if model_file is None or not is_run_file(model_file):
        return []
    held_out = _sample(model_file, _HELD_OUT, head)
    return held_out or [CheckText(text) for text, _ in _sample(model_file, _TRAINED_ON, head)]


def _sample(model_file: Path, tables: Sequence[str], head: BaseHead) -> list[CheckText]:
    rows: list[dict[str, str]] = []
    for path in map(model_file.with_name, tables):
        if len(rows) < _ENOUGH_ROWS and is_run_file(path):
            rows += _rows(path)
    random.Random(0).shuffle(rows)
    sample = next(in_parts(rows, lambda row: len(row["text"]) + len(row.get("text_pair", ""))), [])
    texts = [CheckText(_text(row), _gold(row["label"], head)) for row in sample]
    texts = [text for text in texts if head.read(text.text)]
    return texts if len(texts) >= _FEWEST_TEXTS else []


def _rows(path: Path) -> list[Any]:
    """As `write_held_out` wrote them. Earlier releases have Flair's own tables under these names, which give none."""
    with path.open("rb") as file:
        if not file.readline().rstrip().endswith(b"\tlabel\tprediction\tconfidence"):
            return []
    return pandas.read_csv(path, sep="\t", dtype=str, keep_default_na=False).to_dict("records")


def _text(row: dict[str, str]) -> Any:
    return (row["text"], row["text_pair"]) if "text_pair" in row else row["text"]


def _gold(cell: str, head: BaseHead) -> Any:
    if head.labeller.labels_words or head.labeller.thresholds:
        return json.loads(cell)
    if head.task.regression:
        return float(cell)
    is_escaped = cell not in head.classes  # A class that starts like a formula was written with an apostrophe.
    return cell.removeprefix("'") if is_escaped else cell
