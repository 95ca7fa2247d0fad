"""The command's flags. Nothing here imports Flair, so that help and usage errors are instant."""

import argparse
import os
import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import zip_longest
from typing import Any, NoReturn

from flair_ranker.encoders.presets import PRESETS
from flair_ranker.errors import as_keyword
from flair_ranker.version import __version__

# A flag that is not given is absent, so that the library's default applies.
COLUMNS = ("text_column", "text_pair_column", "label_column", "group_column")
FILE_OPTIONS = ("format", "encoding", "separator", "header")
READING = ("task", "label_type", *COLUMNS, *FILE_OPTIONS, "keep_empty")
SAMPLING = ("dataset_downsample", "max_examples", "seed")
LIMITS = ("max_parameters", "max_latency_ms", "licences")
SEARCH = (*LIMITS, "strategy", "time_limit", "cache", "backend", "robustness")
RUNNING = ("precision", "device", "mini_batch_size")
RANKING = ("estimator", "layer_aggregator", *RUNNING, *SEARCH)
LOADING = ("language", "trust_remote_code", "segment_ids")
SERVING = ("predict", "evaluate", "export")
FINE_TUNING = ("time_budget", "folds", "top_k", "top_layer", "frozen", "backend", "device")
TRAINING = ("max_epochs", "learning_rate", "mini_batch_size")
_FLAGS = {
    *READING,
    *SAMPLING,
    *RANKING,
    *LOADING,
    *FINE_TUNING,
    *TRAINING,
    "models",
    "base_path",
    "metric",
    "use_context",
    "use_crf",
    "output",
    "min_confidence",
    "split",
    "to",
    "quantize",
    "save",
    "report",
}


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if name in args}


def labels(args: argparse.Namespace) -> Iterable[tuple[Any, Any]]:
    """The label column and the label type of each task."""
    return zip_longest(getattr(args, "label_column", [None]), getattr(args, "label_type", [None]))


def as_flag(name: str, *value: object) -> str:
    """How the command spells an option in a message. One without a flag stays as it is in Python."""
    if name not in _FLAGS:
        return as_keyword(name, *value)
    flag = name.replace("_", "-")
    if value and isinstance(value[0], bool):
        return f"--{flag}" if value[0] else f"--no-{flag}"
    return " ".join([f"--{flag}", *map(str, value)])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def column(value: str) -> str | int:
    return int(value) if re.fullmatch(r"-?\d+", value) else value


def separator(value: str) -> str:
    return "\t" if value in ("tab", r"\t") else value


def count(value: str) -> int | None:
    return None if value.lower() in ("all", "none") else int(value)


def size(value: str) -> int:
    unit = {"k": 10**3, "m": 10**6, "b": 10**9}.get(value[-1:].lower())
    return int(value) if unit is None else int(Fraction(value[:-1]) * unit)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="flair-ranker", description="Pick a pretrained transformer for a corpus, and fine-tune it.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in (
        ("inspect", "show how the data is read, and check it"),
        ("plan", "show what a ranking would download, and how long ranking and training would take"),
        ("rank", "rank models on the data"),
        ("train", "rank models, then fine-tune the winner"),
        ("layers", "show which layers of a model hold the task"),
        ("review", "list the labels that look wrong, and say whether more labels would help"),
        ("predict", "label new texts with a trained model"),
        ("evaluate", "score a trained model on labelled data"),
        ("export", "write a trained model for use without Flair"),
    ):
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose[0].upper() + purpose[1:] + ".",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        (_add_serving if name in SERVING else _add_data)(command, name)
        if name == "layers":
            command.add_argument("--model", required=True, action="append", help="a hub name or a folder")
        if name == "review":
            _add_review(command)
        if name in ("plan", "rank", "train"):
            _add_pool(command)
        if name in ("rank", "train"):
            _add_ranking(command)
        if name in ("plan", "rank", "train", "layers", "review"):
            _add_running(command, name)
        if name == "train":
            _add_training(command)
        command.add_argument("--json", action="store_true", default=False, help="print the result as JSON")
        add = command.add_mutually_exclusive_group().add_argument
        add("--quiet", action="store_true", default=False, help="no log and no progress bar")
        add("--verbose", action="store_true", default=False, help="show Flair's whole log")
    _add_cache(commands.add_parser("cache", help="list or clear the scores that are kept", allow_abbrev=False))
    return parser


def _add_cache(command: argparse.ArgumentParser) -> None:
    command.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    command.add_argument("--cache", default=True, metavar="FOLDER", help="by default the user's cache folder")
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_review(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--model", action="append", help="a hub name or a folder; by default the best of a pool that suits the corpus")
    add("--ranking", metavar="FILE", help="take the winner of a saved ranking")
    command.add_argument("--output", metavar="FILE", help="write the suspects to a .csv, .tsv, .jsonl or .xlsx file")


def _add_serving(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    models = "a base path, or a model file" if name == "export" else "a base path, a model file or an ONNX export"
    add("trained", metavar="MODEL", help=models)
    add("--trust-remote-code", action="store_true", help="load a model file that holds classes which could run code")
    if name == "export":
        add("folder", metavar="FOLDER", help="a new or empty folder, or an earlier export")
        add("--to", required=True, choices=("onnx", "transformers"))
        add("--quantize", action="store_true", help="with --to onnx: int8 weights, checked against the float32 model")
        return
    _add_data(command, name)
    if name == "predict":
        add("--output", metavar="FILE", help=".csv, .tsv, .jsonl, .xlsx or .conll; by default standard output")
        add("--min-confidence", type=float, metavar="P", help="give no class, label or span below this, such as 0.8")
    else:
        add("--split", choices=("train", "dev", "test"), help="of a folder; by default test, or else dev")
        add("--metric", help="by default the one that the model was trained for")
        add("--report", metavar="FILE", help="also write an HTML report")
    add("--precision", choices=("auto", "float32", "bfloat16"), help="by default float32, in which models are scored")
    add("--device", help="such as cpu or cuda:1")


def _add_data(command: argparse.ArgumentParser, name: str) -> None:
    if name == "predict":
        command.add_argument("path", nargs="?", default="-", help="a file; by default lines of text on standard input")
    else:
        command.add_argument("path", help="a file, a folder of train, dev and test files, or a Flair or hub data set")
    add = command.add_argument_group("reading (each is detected if left out)").add_argument
    if name not in SERVING:
        add(
            "--task", help="span-tagging, token-tagging, span-classification, classification, regression or multi-label"
        )
    add(
        "--text-column",
        type=column,
        action="append",
        metavar="COLUMN",
        help="a name, or a position from 0; repeat it to join several",
    )
    add("--text-pair-column", type=column, metavar="COLUMN", help="the second text of a pair")
    add(
        "--label-column", type=column, action="append", metavar="COLUMN", help="the labels; repeat it for several tasks"
    )
    if name not in SERVING:
        add("--group-column", type=column, metavar="COLUMN", help="rows with the same value are held out together")
        add("--no-group-column", dest="group_column", action="store_false", help="detect no such column")
    add(
        "--label-type",
        action="append",
        metavar="NAME",
        help="the name of the labels in the corpus and the trained model",
    )
    add("--format", help="such as csv, column, jsonl, doccano, label-studio, prodigy or brat; a wrong name lists all")
    add("--encoding", help="such as utf-8 or windows-1250")
    add("--separator", type=separator, metavar="CHARACTER", help="between the cells of a table; 'tab' for a tab")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table has a row of column names")
    if name != "predict":
        add("--keep-empty", action="store_true", help="keep texts without labels that seem not yet annotated")


def _add_pool(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("candidates").add_argument
    presets = ", ".join(PRESETS)
    add(
        "--models",
        nargs="+",
        action="extend",
        metavar="MODEL",
        help=f"hub names, folders, or {presets} (default: auto, which suits the corpus)",
    )
    add("--max-parameters", type=size, metavar="N", help="leave out larger models; such as 100M")
    add("--max-latency-ms", type=float, metavar="MS", help="leave out models that take longer for one text")
    add("--licences", nargs="+", action="extend", metavar="NAME", help="allow only these, such as apache-2.0 mit")


def _add_ranking(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("ranking").add_argument
    add("--estimator", choices=("auto", "probe+prior", "probe", "logme", "hscore", "knn"))
    add("--layer-aggregator", choices=("layermean", "lastlayer", "bestlayer", "scalarmix"))
    add(
        "--strategy",
        choices=("auto", "full", "race", "trial", "race,trial"),
        metavar="STAGES",
        help="race (stops once the pick is settled; the default), full, trial (trains the best briefly), or race,trial",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="return the ranking so far after this time")
    add("--cache", metavar="FOLDER", help="where finished scores are kept; by default the user's cache folder")
    add("--no-cache", dest="cache", action="store_false", help="neither read nor keep scores")
    add("--backend", choices=("local", "ray"), help="ray runs models side by side, here or at RAY_ADDRESS")
    add("--robustness", action="store_true", help="also test on lower-cased text, and with typos")
    add("--save", metavar="FILE", help="also write the ranking to this JSON file")


def _add_running(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument_group("running the models").add_argument
    add("--language", metavar="CODE", help="such as de; for the auto pool, and models that take a language id")
    add("--trust-remote-code", action="store_true", help="run the code that some models bring with them")
    add(
        "--segment-ids",
        action=argparse.BooleanOptionalAction,
        help="for pairs: tell the model where the second text starts (default: only a cross-encoder)",
    )
    add("--precision", choices=("auto", "float32", "bfloat16", "float16", "int8"))
    add("--device", help="such as cpu or cuda:1")
    add("--dataset-downsample", type=float, metavar="FRACTION", help="rank on this fraction of train")
    add("--max-examples", type=count, metavar="N", help="rank on at most this many examples, or 'all'")
    add("--seed", type=int, metavar="N")
    if name != "plan":
        add("--mini-batch-size", type=int, metavar="N", help="texts in a batch")
        add("--report", metavar="FILE", help="also write an HTML report")


def _add_training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("training").add_argument
    add("--base-path", required=True, metavar="FOLDER", help="where the model and its logs are saved")
    add("--ranking", metavar="FILE", help="take the winner of a saved ranking instead of ranking")
    add("--metric", help="what the model is judged by: accuracy, macro_f1, micro_f1, pearson, spearman, rmse or mae")
    add(
        "--time-budget",
        type=float,
        metavar="SECONDS",
        help="for the whole command: it chooses what fits, and finishes it",
    )
    add("--folds", type=int, metavar="N", help="cross-validate in so many folds; with 0, set dev and test aside")
    add("--top-k", type=int, metavar="N", help="train this many of the best, and keep the best on dev")
    add("--top-layer", type=column, metavar="LAYER", help="cut the model off above this layer: -4, best or lowest_tied")
    add("--frozen", type=column, metavar="LAYER", help="train only a head, on a layer or a mix such as fixed_mix")
    add(
        "--use-context", type=int, nargs="?", const=64, metavar="WORDS", help="read the sentences around each, as FLERT"
    )
    add("--use-crf", action="store_true", help="give a tagger a CRF")
    add("--balanced", action="store_true", help="weigh the classes so that each counts the same in the loss")
    add("--max-epochs", type=int, metavar="N", help="by default enough for the size of the corpus")
    add("--learning-rate", type=float, metavar="RATE", help="by default set from the size of the model")


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args = parser.parse_args(argv)
    only_for_ranking = {"models", *RANKING, *SAMPLING} - {"device", "seed", "backend", *TRAINING}
    if args.command == "review":
        only_for_ranking.remove("precision")
        if "model" in args and (unused := sorted(only_for_ranking & vars(args).keys())):
            parser.error(f"--{unused[0].replace('_', '-')} has no effect with --model: all of train is reviewed")
    if "ranking" in args and (unused := sorted(only_for_ranking & vars(args).keys())):
        parser.error(f"--{unused[0].replace('_', '-')} has no effect with --ranking")
    if len(getattr(args, "model", ())) > 1:
        parser.error(f"{args.command} takes one --model")
    if args.command == "predict" and args.json and "output" not in args:
        parser.error("--json prints a summary, so the predictions need --output")
    for name in ("save", "output"):
        if name in args and "report" in args and os.path.abspath(getattr(args, name)) == os.path.abspath(args.report):
            parser.error(f"--{name} and --report name the same file")
    return args
