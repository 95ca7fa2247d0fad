"""What a format is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from flair_ranker.data.files import File
from flair_ranker.data.tables.table import ReadOptions, Rows, Table


class Evidence(IntEnum):
    """What a format is recognised by. The formats are asked in this order, and within it by module name."""

    SIGNATURE = 0  # The first bytes.
    NAMES = 1  # Those of the file and of the files beside it.
    TOOL = 2  # Keys or lines that only one tool writes.
    SYNTAX = 3
    SHAPE = 4
    NONE = 5


# A table, from a format that only its whole file makes sense of. A dict, if the file holds several splits.
Contents = Rows | Table | Mapping[str, Rows | Table]


@dataclass(frozen=True)
class Format:
    name: str  # For `format=`.
    evidence: Evidence
    recognises: Callable[[File], bool]
    read: Callable[[File, ReadOptions], Contents]  # For training and for prediction.
    options: tuple[str, ...] = ("encoding",)  # Those of `ReadOptions` that apply.
    is_utf16: bool = False  # What its offsets count in, unless they show otherwise.
    reads_files: bool = True
    reads_folders: bool = False
    companions: Callable[[File], list[File]] = lambda file: []  # The files beside it that are read with it.
    # Makes examples of a tool's rows, once all are collected: it settles their labels, and may leave rows out.
    examples: Callable[[Table, File, ReadOptions], Table] = lambda table, file, options: table
