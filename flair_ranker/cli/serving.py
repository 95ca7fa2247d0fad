"""What `predict`, `evaluate` and `export` do."""

import math
import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from flair_ranker.cli import arguments
from flair_ranker.cli.outcome import Outcome
from flair_ranker.data.files import File, Reading, naming
from flair_ranker.data.folders import find_splits
from flair_ranker.data.formats import registry
from flair_ranker.data.source import LabelLevel
from flair_ranker.data.streaming import Row, Stream, lines_of, open_stream
from flair_ranker.data.tables.table import ReadOptions
from flair_ranker.disk import writable_folder
from flair_ranker.encoders.registry import unused_name
from flair_ranker.errors import RankerError, RankerValueError, listing, not_one_of, option
from flair_ranker.isolation import isolated
from flair_ranker.loading import LoadedCorpus, load_corpus
from flair_ranker.log import log, printable
from flair_ranker.results import page, training_text
from flair_ranker.results.public import FineTuneResult
from flair_ranker.results.records import METRIC_NAMES, NO_LABEL, DataReport, Evaluation, merge_reports
from flair_ranker.serving import evaluation, writers
from flair_ranker.serving import export as exporting
from flair_ranker.serving.labelling import counts_utf16, find_inputs, label_rows
from flair_ranker.serving.predictor import CARD_KEY
from flair_ranker.serving.trained import Head, fast_model, heads_of, load_model, model_file, share_trained_on
from flair_ranker.version import versions

_SAMPLED_ROWS = 2000


def predict(args: Namespace) -> Outcome:
    path, target = model_file(args.trained), Path(args.output).expanduser() if "output" in args else None
    options = ReadOptions(**arguments.given(args, arguments.FILE_OPTIONS))
    registry.check_options(options)
    columns = arguments.given(args, arguments.COLUMNS) | (
        {"label_column": args.label_column[-1]} if "label_column" in args else {}
    )
    with (
        fast_model(path, getattr(args, "precision", "auto"), getattr(args, "device", None)) as model,
        _input(args, options) as source,
    ):
        heads = _heads(model, args)
        if target is not None:
            writers.check_output(target, heads)
            writable_folder(target.parent, "output")
        asked = tuple(
            name for name in (columns.get("text_column"), columns.get("text_pair_column")) if isinstance(name, str)
        )
        with naming(Path(args.path)):
            stream, names, total = _open(
                source,
                replace(
                    options,
                    names=asked or tuple(name for name in heads[0].columns.get("text", ()) if not name.isdecimal()),
                ),
                heads,
                target,
            )
            sample = list(islice(stream.rows(), _SAMPLED_ROWS)) if source else [Row({"text": ""})]
            inputs = [(head, find_inputs(head, stream, sample, columns)) for head in heads] if sample else []
            log.info(
                printable(", ".join([f"Text from {listing(inputs[0][1].text)}", *stream.detected]))
                if inputs
                else "There are no rows"
            )
            is_typed = source is None and sys.stdin.isatty()  # Each line is answered at once.
            is_utf16 = any(
                head.task.level is LabelLevel.WORDS and counts_utf16(stream, sample, own) for head, own in inputs
            )
            if is_utf16:
                log.info("Offsets count UTF-16 units, as the input's do")
            rows = label_rows(stream.rows(), inputs, *[1] * is_typed, is_utf16=is_utf16)
            counter = count()
            rows = (row for row, _ in zip(rows, counter, strict=False))
            shown = tqdm(
                rows,
                total=total,
                unit=" rows",
                leave=False,
                smoothing=0,
                mininterval=0.5,
                disable=args.quiet or target is None,
            )
            layout = writers.Layout(names, [_added_names(head, names, several=len(heads) > 1) for head in heads])
            if target is None:
                with suppress(BrokenPipeError):
                    writers.write_json(args.stdout, layout, shown)
                return Outcome("", {})
            writers.write_file(target, layout, shown)
    written = next(counter)
    return Outcome(
        printable(f"Wrote {written:,} rows to {target}"),
        {"output": str(target), "rows": written, "columns": layout.header},
    )


def evaluate(args: Namespace) -> Outcome:
    path = model_file(args.trained)
    if "report" in args:
        page.check_target(Path(args.report).expanduser())
    with fast_model(path, getattr(args, "precision", "float32"), getattr(args, "device", None)) as model:
        heads = _heads(model, args)
        if len(heads) > 1 and "label_column" in args:
            raise RankerValueError(f"The model has several tasks. Choose one with {option('label_type')}.")
        corpora = [_load(head, args, is_named=len(heads) > 1) for head in heads]
        name, splits = "", []
        for head, corpus in zip(heads, corpora, strict=True):
            if (metric := getattr(args, "metric", head.metric)) not in head.task.metrics:
                raise not_one_of("metric", metric, head.task.metrics)
            name, examples = corpus._held_out(getattr(args, "split", None))
            splits.append(evaluation.Split(head.model, head.task, metric, examples))
        scored = evaluation.evaluate(splits)
    labels = (
        (h, label) for h, s in zip(heads, splits, strict=True) for e in s.examples for label in s.task.classes(e.target)
    )
    unseen = dict(
        Counter(label for head, label in labels if label not in head.classes and label != NO_LABEL).most_common()
    )
    warnings = [
        f"Labels of classes that the model never saw: {listing(unseen)} ({sum(unseen.values()):,} in all)."
    ] * bool(unseen)
    if unseen and sum(unseen.values()) == sum(len(s.task.classes(e.target)) for s in splits for e in s.examples):
        raise RankerValueError(
            f"The model knows none of these labels, such as {listing(unseen, most=3)}. Its classes are "
            f"{listing(heads[0].classes)}. Name the right {option('label_column')}, or use predict for data "
            "without labels."
        )
    if (share := max(share_trained_on(head, split.examples) for head, split in zip(heads, splits, strict=True))) > 0.05:
        warnings.append(
            f"The model was trained on about {share:.0%} of these texts, so the score is too high for new text."
        )
    skipped = sum(corpus._rows(name) for corpus in corpora) - scored.examples
    warnings += [f"{skipped:,} rows have no text or no label, and are not scored."] * bool(skipped)
    scored = replace(scored, warnings=(*scored.warnings, *warnings))
    if "report" in args:
        _as_result(model, path, scored, merge_reports([corpus.check() for corpus in corpora])).report(args.report)
    lines = [
        f"{METRIC_NAMES[scored.metric]}: {scored.score:.4f} on {scored.examples:,} examples"
        + f" of {name}" * (name != "train")
    ]
    lines += [*training_text.beside_the_score(scored), *(printable(f"Warning: {own}") for own in scored.warnings)]
    document = {key: value for key, value in vars(scored).items() if key != "confusion"}
    document |= {"unseen": unseen, "classes": training_text.class_scores(training_text.merged(scored))}
    return Outcome("\n".join([*lines, "", training_text.class_table(scored)]).strip(), document)


def export(args: Namespace) -> Outcome:
    with isolated(0, torch.device("cpu")):
        try:
            done = exporting.export(
                load_model(model_file(args.trained)), Path(args.folder).expanduser().absolute(), args.to
            )
        except OSError as error:
            raise RankerError(
                f"Cannot write to {args.folder!r}: {error.strerror}. Make room, or choose another."
            ) from error
    text = (
        f"Wrote {done['folder']} for {done['library']}. Its outputs differ from Flair's by at most "
        f"{done['difference']:.1g}."
    )
    return Outcome(printable(text), done)


def _heads(model: Any, args: Namespace) -> list[Head]:
    heads = {head.model.label_type: head for head in heads_of(model)}
    if unknown := [name for name in getattr(args, "label_type", ()) if name not in heads]:
        raise not_one_of("label_type", unknown[0], heads)
    return [heads[name] for name in getattr(args, "label_type", heads)]


@contextmanager
def _input(args: Namespace, options: ReadOptions) -> Iterator[File | None]:
    """The file to read, or None for plain lines on standard input. A table there is first saved, to be read twice."""
    path, reading = Path(args.path).expanduser(), Reading(options.encoding)
    if args.path == "-" and options == ReadOptions():
        yield None
    elif args.path == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
        with tempfile.TemporaryDirectory() as folder:
            with (
                nullcontext(sys.stdin.buffer) if args.path == "-" else path.open("rb") as pipe,
                open(Path(folder, "input"), "wb") as file,
            ):
                shutil.copyfileobj(pipe, file)
            yield File(Path(folder, "input"), reading).unpacked()
    elif not path.exists():
        raise RankerValueError(f"There is no file {args.path!r}. Check the path.")
    else:
        parts = list(find_splits(File(path, reading), options)[0].values())[-1]
        if parts[0].path != path:
            log.info(printable(f"Reading {parts[0].path}"))
        if len(parts) > 1:
            raise RankerValueError(f"{args.path!r} has its rows in {len(parts)} files. Give one at a time.")
        yield parts[0]


def _open(
    file: File | None, options: ReadOptions, heads: Sequence[Head], target: Path | None
) -> tuple[Stream, list[str], int | None]:
    """The rows, their columns and their number. A first pass also finds a file's faults before the long work."""
    if file is None:
        return Stream(partial(lines_of, sys.stdin), "text"), ["text"], None
    if target is not None and target.exists() and not file.is_packed and target.samefile(file.path):
        raise RankerValueError(f"{option('output')} is the input itself. Give another file.")
    stream = open_stream(
        file, options, for_tagger=any(head.task.level in (LabelLevel.WORDS, LabelLevel.RELATIONS) for head in heads)
    )
    names: dict[str, Any] = {}
    total = sum(names.update(row.cells) is None for row in stream.rows())
    return stream, list(names), total


def _added_names(head: Head, taken: Sequence[str], *, several: bool) -> tuple[str, str]:
    ending = f"_{head.model.label_type}" if several else ""
    return unused_name(f"prediction{ending}", taken), unused_name(f"confidence{ending}", taken)


def _load(head: Head, args: Namespace, *, is_named: bool) -> LoadedCorpus:
    """By the columns of the training table, if this one has them."""
    given = arguments.given(args, (*arguments.COLUMNS, *arguments.FILE_OPTIONS))
    given |= {"label_column": args.label_column[-1]} if "label_column" in args else {}
    load = partial(load_corpus, args.path, task=head.task.name)
    known: dict[str, Any] = {
        f"{role}_column": names[0]
        for role, names in head.columns.items()
        if len(names) == 1 and not names[0].isdecimal()
    }
    with suppress(RankerValueError):
        return load(head.model.label_type, **known | given)
    try:
        return load(head.model.label_type if is_named else None, **given)
    except RankerValueError as error:
        if not str(error).startswith(option("task")):
            raise
        raise RankerValueError(
            f"The model is for {head.task.name}, and the labels in {args.path!r} are of another kind."
        ) from error


def _as_result(model: Any, path: Path, scored: Evaluation, data: DataReport) -> FineTuneResult:
    card = (model.model_card or {}).get(CARD_KEY, {})
    return FineTuneResult(
        model=model,
        base_model=card.get("model", path.name),
        path=path,
        metric=METRIC_NAMES[scored.metric],
        dev_score=None,
        test_score=scored.score,
        learning_rate=math.nan,
        top_layer=card.get("top_layer", -1),
        frozen=card.get("frozen"),
        confusion=scored.confusion,
        interrupted=False,
        evaluation=scored,
        warnings=scored.warnings,
        ranking=None,
        analysis=None,
        data=data,
        versions=versions(),
    )
