"""CoNLL-U."""

import re
from typing import Any

import conllu
from conllu.exceptions import ParseException

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import Table
from flair_ranker.errors import RankerValueError, option

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")


def _recognises(file: File) -> bool:
    first = next((line for line in file.head if line.strip() and not line.startswith("#")), "")
    return ".conllu" in file.suffixes or (
        len(first.split("\t")) == len(_FIELDS) and bool(re.match(r"1(-\d+)?\t", first))
    )


def read_text(text: str) -> Table:
    # Every field stays a string: the default parsers would make dictionaries of some.
    parsers = {name: lambda cells, number: cells[number] for name in _FIELDS}
    columns: dict[str, list[Any]] = {name: [] for name in _FIELDS}
    try:
        sentences = conllu.parse(text, fields=_FIELDS, field_parsers=parsers)
    except ParseException as error:
        raise RankerValueError(
            f"This is not valid CoNLL-U: {error}. Mend it, or pass another {option('format')}."
        ) from error
    starts = set()
    for number, sentence in enumerate(sentences, start=1):
        if any(name.startswith("newdoc") for name in sentence.metadata):
            starts.add(len(columns["form"]))
        words = [word for word in sentence if word["id"].isdecimal()]  # Not multiword ranges or empty nodes.
        if any(len(word) != len(_FIELDS) for word in words):
            raise RankerValueError(f"A word of sentence {number} lacks some of CoNLL-U's ten fields. Mend its line.")
        for name, column in columns.items() if words else ():
            column.append(
                [None if word[name] == "_" and name in ("upos", "xpos", "deprel") else word[name] for word in words]
            )
    return Table(columns, text="form", label="upos", document_starts=starts)


FORMATS = [Format("conllu", Evidence.SYNTAX, _recognises, lambda file, _: read_text(file.text))]
