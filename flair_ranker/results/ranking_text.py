"""A ranking as a table, and in plain words."""

from collections.abc import Iterator, Sequence

from flair_ranker.log import printable
from flair_ranker.results.records import METRIC_NAMES, Entry, RankingRecord, comparable_groups
from flair_ranker.results.tables import TextTable, capital

_NOTABLE = 0.01


def table(ranking: RankingRecord) -> TextTable:
    return TextTable(title(ranking), columns(ranking), [*verdict(ranking), *remarks(ranking)])


def title(ranking: RankingRecord) -> str:
    data = ranking.data
    return printable(
        f"{data.task} of {data.label_type!r}, {data.used:,} of {data.examples['train']:,} train examples: "
        f"{ranking.estimator} on {ranking.layer_aggregator}, higher is better"
    )


def columns(ranking: RankingRecord) -> dict[str, list[str]]:
    """The cells under each heading. A column that says nothing about this ranking is left out."""
    table = {
        "Rank": [str(rank) for rank in range(1, len(ranking) + 1)],
        "Model": [entry.model for entry in ranking],
        "Score": [f"{entry.score:z.4f}" for entry in ranking],
        "95%": ["-" if e.interval is None else f"+/-{e.interval[1] - e.score:.4f}" for e in ranking],
    }
    if ranking.trial_metric is not None:
        table["Frozen"] = [f"{entry.frozen_score:z.4f}" for entry in ranking]
        table[f"Trial {METRIC_NAMES[ranking.trial_metric]}"] = [
            "-" if e.trial_score is None else f"{e.trial_score:.4g}" for e in ranking
        ]
    # The space keeps a label type apart from the fixed headings.
    table |= {f" {task}": [f"{e.task_scores[task]:z.4f}" for e in ranking] for task in ranking.best.task_scores}
    for baseline in ranking.baselines:
        heading = f" {baseline.label_type} {baseline.metric}" if ranking.data.tasks else capital(baseline.metric)
        table[heading] = [f"{e.task_measures.get(baseline.label_type, e.measure):z.3f}" for e in ranking]
    if ranking.best.uniform_score is not None:
        table["Uniform mix"] = ["-" if e.uniform_score is None else f"{e.uniform_score:z.4f}" for e in ranking]
    for variant in dict.fromkeys(variant for entry in ranking for variant in entry.robustness):
        table[capital(variant)] = [f"{e.robustness[variant]:.3f}" if e.robustness else "-" for e in ranking]
    if "race" in ranking.strategy.split(","):
        table["Examples"] = [f"{entry.examples:,}" for entry in ranking]
    if ranking.best.best_layer is not None:
        table["Best layer"] = [str(entry.best_layer) for entry in ranking]
    table["Parameters"] = [size(entry.parameters) for entry in ranking]
    if any(entry.latency_ms is not None for entry in ranking):
        table["Latency ms"] = ["-" if entry.latency_ms is None else f"{entry.latency_ms:.1f}" for entry in ranking]
    if any(entry.licence for entry in ranking):
        table["Licence"] = [entry.licence or "unknown" for entry in ranking]
    table["Seconds"] = [f"{entry.seconds:.1f}" for entry in ranking]
    return {printable(heading): list(map(printable, cells)) for heading, cells in table.items()}


def size(parameters: int) -> str:
    return f"{parameters / 1e6:,.1f}M" if parameters >= 100_000 else f"{parameters:,}"


def verdict(ranking: RankingRecord) -> Iterator[str]:
    best = ranking.best
    tied = [entry for entry in ranking if entry.model in ranking.tied]
    if tied:
        yield f"Too close to call: {_names([best, *tied])}."
        smallest = min([best, *tied], key=lambda entry: entry.parameters)
        yield f"The smallest of these is {smallest.model} ({size(smallest.parameters)} parameters)."
    elif len(ranking) > 1:
        yield f"{best.model} scores clearly higher than the rest, compared on the same examples."
    for variant, words in (("lowercase", "On lower-cased text"), ("typos", "With typos")) if best.robustness else ():
        leader = max((entry for entry in ranking if entry.robustness), key=lambda entry: entry.robustness[variant])
        own = leader.robustness
        other = best.robustness
        if own[variant] - other[variant] > max(own["clean"] - other["clean"], 0) + _NOTABLE:
            figures = f"{own[variant]:.3f} against {other[variant]:.3f}"
            yield f"{words}, {leader.model} does better than {best.model}: {figures}."
    yield from (f"Warning: {warning}" for warning in ranking.warnings)


def explanations(ranking: RankingRecord) -> Iterator[str]:
    for baseline in ranking.baselines:
        task = f" for {baseline.label_type!r}" if ranking.data.tasks else ""
        yield f"Bag-of-words baseline{task}: score {baseline.score:z.4f}, {baseline.metric} {baseline.measure:z.3f}."
    if ranking.trial_metric is not None:
        yield "Score weighs the frozen score and that of a brief training, for the models that had such a trial."
    if ranking.best.uniform_score is not None:
        yield "Each score is the mean over two halves of the sample, and does not compare with one from the whole."
    if any(entry.robustness for entry in ranking):
        yield "Clean, Lowercase and Typos are the task's measure for a probe that was fitted on clean text."
    if ranking.data.tasks:
        yield "Score is the mean over the tasks of standard scores among these models."
    if any(entry.own_score is not None for entry in ranking):
        yield (
            "A model with fewer examples stopped early. Its score is carried forward from the examples that it shares "
            "with the others, and its other figures are those on its own examples."
        )
    if len(comparable_groups(ranking)) > 1:
        yield "A model with fewer examples left the race there. Compare only scores with the same examples."
    cached = sum(entry.cached for entry in ranking)
    if cached:
        yield f"From the cache: {cached} of {len(ranking)} models, with the seconds of their first run."


def remarks(ranking: RankingRecord) -> Iterator[str]:
    yield from explanations(ranking)
    yield from (f"Failed: {failure.model}: {failure.reason}" for failure in ranking.failures)
    yield from (f"Note: {entry.model}: {note}" for entry in ranking for note in entry.notes)
    yield from (f"Data: {warning}" for warning in ranking.data.warnings)


def _names(entries: Sequence[Entry], most: int = 5) -> str:
    names = [entry.model for entry in entries]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}"
