"""Rank three small models on the bundled corpus, fine-tune the winner, and show its predictions."""

import argparse
import sys

from flair_ranker import RankerError
from flair_ranker.log import log_to_stderr

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "distilbert/distilroberta-base"]
NEW_TICKETS = [
    "You took the money from my card twice.",
    "The courier never rang and my box is gone.",
    "I can't sign in since I changed my phone number.",
    "Does this kettle come in red?",
]


def run(base_path: str, models: list[str], verbose: bool = False) -> None:
    # Imported here, so that --help answers at once.
    from flair_ranker import ModelSelector
    from flair_ranker.demo import support_tickets

    with log_to_stderr(verbose=verbose):
        selector = ModelSelector(support_tickets())
        ranking = selector.rank(models)
        result = selector.fine_tune(base_path, ranking)
    print(f"\n{ranking}\n\n{result}\n")
    for text, answer in zip(NEW_TICKETS, result.predictor.predict(NEW_TICKETS), strict=True):
        print(f"{answer.value:>10} ({answer.confidence:.2f})  {text}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m flair_ranker.demo", description=__doc__)
    parser.add_argument("--base-path", default="models/demo", help="where to save the model (default: %(default)s)")
    parser.add_argument("--models", nargs="+", default=MODELS, help="other hub names or folders to rank")
    parser.add_argument("--verbose", action="store_true", help="show Flair's whole log")
    args = parser.parse_args()
    try:
        run(args.base_path, args.models, args.verbose)
    except RankerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
