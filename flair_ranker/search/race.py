"""Scores all candidates on a small sample, and only those that may still win on larger ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from flair_ranker.log import log
from flair_ranker.search.comparison import is_behind
from flair_ranker.search.rounds import Round, Rounds
from flair_ranker.tasks.workload import Workload

_FEWEST_TEXTS = 200
_TEXTS_PER_CLASS = 5


def fractions(workload: Workload) -> list[float]:
    """Each round doubles the sample. The first has enough texts, for every task, to tell models apart."""
    steps = [1.0]
    while all(
        problem.units.count(steps[0] / 2) >= max(_FEWEST_TEXTS, _TEXTS_PER_CLASS * len(problem.report.labels))
        and problem.varies(steps[0] / 2)
        for problem in workload.problems
    ):
        steps.insert(0, steps[0] / 2)
    return steps


def race(rounds: Rounds, steps: Sequence[float]) -> list[Round]:
    """`steps` are the rounds' fractions of the sample."""
    while True:
        played = _heats(rounds, steps)
        if not rounds.failures.keys() & played[0].scored:
            return played
        log.info("A model that failed late may have put out others, so the race starts again from the scores so far")


def _heats(rounds: Rounds, steps: Sequence[float]) -> list[Round]:
    names = rounds.cheapest_first()
    played: list[Round] = []
    for fraction in steps:
        log.info(f"Round {len(played) + 1}: {len(names)} models on {rounds.workload.examples(fraction):,} examples")
        current = rounds.play(names, fraction)
        if played and current.unfinished:
            # A model must not pass one that led it only because that one's turn never came.
            done = list(takewhile(current.scored.__contains__, names))
            done = done if len(done) > 1 else []
            unfinished = tuple(name for name in names if name not in done)
            current = replace(current, scored={name: current.scored[name] for name in done}, unfinished=unfinished)
        played.append(current)
        names = _survivors(current)
        # A model that never had a rival has won nothing, and goes on to the whole sample.
        if current.unfinished or not names or len(names) == 1 < len(played[0].scored):
            break
    return played


def _survivors(played: Round) -> list[str]:
    """Best first. The upper half stays in any case, because some models gain more than others from a larger sample."""
    if not played.scored:
        return []
    table = played.standings
    models = list(table.values())
    return [
        name
        for place, (name, model) in enumerate(table.items())
        if 2 * place < len(table) or not is_behind(model, models[0], models)
    ]
