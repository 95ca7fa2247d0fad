"""What a ranking says in plain words."""

from collections.abc import Iterator, Sequence

from flair_ranker.ranking import Entry, Ranking

_NOTABLE = 0.01


def size(parameters: int) -> str:
    return f"{parameters / 1e6:,.1f}M" if parameters >= 100_000 else f"{parameters:,}"


def verdict(ranking: Ranking) -> Iterator[str]:
    best, tied = ranking.best, [entry for entry in ranking if entry.model in ranking.tied]
    if tied:
        yield f"Too close to call: {_names([best, *tied])}."
        smallest = min([best, *tied], key=lambda entry: entry.parameters)
        yield f"The smallest of these is {smallest.model} ({size(smallest.parameters)} parameters)."
    elif len(ranking) > 1:
        yield f"{best.model} scores clearly higher than the rest, compared on the same examples."
    for variant, words in (("lowercase", "On lower-cased text"), ("typos", "With typos")) if best.robustness else ():
        leader = max((entry for entry in ranking if entry.robustness), key=lambda entry: entry.robustness[variant])
        own, other = leader.robustness, best.robustness
        if own[variant] - other[variant] > max(own["clean"] - other["clean"], 0) + _NOTABLE:
            figures = f"{own[variant]:.3f} against {other[variant]:.3f}"
            yield f"{words}, {leader.model} does better than {best.model}: {figures}."
    yield from (f"Warning: {warning}" for warning in ranking.warnings)


def explanations(ranking: Ranking) -> Iterator[str]:
    for baseline in ranking.baselines:
        task = f" for {baseline.label_type!r}" if ranking.data.tasks else ""
        yield f"Bag-of-words baseline{task}: score {baseline.score:.4f}, {baseline.metric} {baseline.measure:z.3f}."
    if ranking.best.uniform_score is not None:
        yield "Each score is the mean over two halves of the sample, and does not compare with one from the whole."
    if any(entry.robustness for entry in ranking):
        yield "Clean, Lowercase and Typos are the task's measure for a probe that was fitted on clean text."
    if ranking.data.tasks:
        yield "Score is the mean over the tasks of standard scores among these models."
    if len({entry.examples for entry in ranking}) > 1:
        yield "A model with fewer examples left the race there. Compare only scores with the same examples."
    if cached := sum(entry.cached for entry in ranking):
        yield f"From the cache: {cached} of {len(ranking)} models, with the seconds of their first run."


def remarks(ranking: Ranking) -> Iterator[str]:
    yield from explanations(ranking)
    yield from (f"Failed: {failure.model}: {failure.reason}" for failure in ranking.failures)
    yield from (f"Note: {entry.model}: {note}" for entry in ranking for note in entry.notes)
    yield from (f"Data: {warning}" for warning in ranking.data.warnings)


def _names(entries: Sequence[Entry], most: int = 5) -> str:
    names = [entry.model for entry in entries]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}"
