"""Whether a trained model answers alike wherever it is used: python -m benchmarks.answers DATA FOLDER

It trains all-MiniLM-L6-v2 on two corpora, and runs each ONNX export in a new environment with only its requirements.
FOLDER keeps the models, so a second run goes on from them.
"""

import argparse
import json
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

import pandas
import regex
from flair.data import Sentence
from flair.nn import Model
from transformers import pipeline

from benchmarks.corpora import open_corpus
from flair_ranker import ModelSelector, Predictor

MODEL, TRAIN_EXAMPLES = "sentence-transformers/all-MiniLM-L6-v2", 3000


def labels(value: Any) -> Any:
    return value if isinstance(value, str) else [(span["text"], span["label"]) for span in value]


def from_plain_flair(path: Path, texts: list[str]) -> list[Any]:
    """With the line that docs/using-a-model.md gives."""
    model = Model.load(path)
    words = model.model_card["flair_ranker"]["tasks"][model.label_type]["splitter"]["words"]
    sentences = [Sentence(text if words is None else regex.findall(words, text)) for text in texts]
    model.predict(sentences)
    if words is None:
        return [sentence.tag for sentence in sentences]
    return [[(span.text, span.tag) for span in sentence.get_spans()] for sentence in sentences]


def from_onnx(export: Path, texts: list[str]) -> list[Any]:
    environment = export.with_name(f"{export.name}-environment")
    venv.create(environment, with_pip=True)
    python = str(environment / "bin" / "python")
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", export / "requirements.txt"], check=True)
    lines = "".join(f"{text}\n" for text in texts)
    output = subprocess.run(
        [python, "-I", export / "predict.py"], input=lines.encode(), capture_output=True, check=True
    )
    return [labels(json.loads(line)["prediction"]) for line in output.stdout.splitlines()]


def from_pipeline(export: Path, texts: list[str], *, is_tagger: bool) -> list[Any]:
    answers = pipeline("ner" if is_tagger else "text-classification", str(export), trust_remote_code=True)(texts)
    if is_tagger:
        return [[(span["word"], span["entity_group"]) for span in spans] for spans in answers]
    return [answer["label"] for answer in answers]


def peak_megabytes(base_path: Path, texts: list[str], rows: int) -> float:
    """Of the command, on a CSV file of this many different rows."""
    repeated = [f"{texts[row % len(texts)]} {row}" for row in range(rows)]
    pandas.DataFrame({"text": repeated}).to_csv(base_path / "in.csv", index=False)
    command = ["predict", base_path, base_path / "in.csv", "--output", base_path / "out.csv", "--quiet"]
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    # A child starts with its parent's peak, so a small process stands between.
    call = [sys.executable, "-c", measure, sys.executable, "-m", "flair_ranker", *map(str, command)]
    return int(subprocess.run(call, capture_output=True, check=True).stdout.split()[-1]) / 1024


def measure(data: Path, name: str, folder: Path, rows: int) -> dict[str, Any]:
    corpus = open_corpus(data, name, train=TRAIN_EXAMPLES)
    is_tagger = "tokens" in corpus["test"].column_names
    texts = [" ".join(row["tokens"] if is_tagger else row["text"].split()) for row in corpus["test"]]
    base_path, score_file = folder / name, folder / f"{name}.json"
    if not score_file.exists():
        score_file.write_text(json.dumps(ModelSelector(corpus).fine_tune(base_path, MODEL).test_score))
    predictor = Predictor.load(base_path)
    assert predictor.path is not None
    ours = [labels(prediction.value) for prediction in predictor.predict(texts)]
    others = {
        "plain Flair": from_plain_flair(predictor.path, texts),
        "ONNX": from_onnx(predictor.export(folder / f"{name}-onnx", to="onnx").folder, texts),
        "pipeline": from_pipeline(
            predictor.export(folder / f"{name}-hf", to="transformers").folder, texts, is_tagger=is_tagger
        ),
    }

    def without_spaces(answer: Any) -> Any:
        """Flair's span of a list of words has a space between each two."""
        return answer if isinstance(answer, str) else [(text.replace(" ", ""), label) for text, label in answer]

    result = {"corpus": name, "texts": len(texts), "fine_tune": json.loads(score_file.read_text())}
    result["evaluate"] = predictor.evaluate(corpus).score
    for way, answers in others.items():
        result[way] = sum(without_spaces(a) == without_spaces(b) for a, b in zip(ours, answers, strict=True))
    return result | {f"MB at {size} rows": round(peak_megabytes(base_path, texts, size)) for size in (rows, 10 * rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public corpora")
    parser.add_argument("folder", type=Path, help="where the models and exports are kept")
    parser.add_argument("--rows", type=int, default=5000, help="for the memory of predict; ten times as many too")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in ("wnut17", "banking77"):
        print(json.dumps(measure(args.data, name, args.folder.absolute(), args.rows)), flush=True)


if __name__ == "__main__":
    main()
