"""Tells the user why a budget chose its model, and what the time was too short for."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from flair_ranker.errors import counted, option
from flair_ranker.results.public import FineTuneResult
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.building import Pick
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import TrainOptions


def why_chosen(pick: Pick, picks: Sequence[Pick], failed: Collection[str]) -> str:
    """Of `picks`, which are best first if they were scored."""
    name, names = pick.encoder.name, [own.encoder.name for own in picks]
    others = names[: names.index(name)] if pick.was_scored else {*names} - {name}  # It was taken in their place.
    lacked_time = any(other not in failed for other in others)
    if not pick.was_scored:
        if lacked_time:
            cheapest = "the cheapest model" if pick.encoder.has_layers else "taken without a ranking"
            return f"{name} was {cheapest}, and there was no time for another."
        return f"{name} was the only model{' that could be used' if others else ''}."
    best_of = "that there was time for" if lacked_time else "that could be used" if others else "that were given"
    if (ranking := pick.ranking) is None:
        return f"{name} had the best score of the models {best_of}."
    place = [entry.model for entry in ranking].index(name) + 1
    among = f"of {len(ranking)} on frozen features{' and trials' if ranking.trial_metric else ''}"
    if len(ranking) == 1:
        return f"{name} was the only model that was ranked."
    if place == 1:
        return f"{name} came first {among}."
    return f"{name} came in place {place} {among}, and was the best of the models {best_of}."


def how_trained(pick: Pick, result: FineTuneResult, tasks: TaskSet, sizes: Mapping[str, int]) -> Iterator[str]:
    if pick.is_probe_alone:
        yield f"Too little time was left to fine-tune it, so only a head was fitted, on frozen layer {result.frozen}."
    elif pick.start is not None:
        yield f"It went on from its trial for {counted(result.steps or 0, 'more step')}."
    else:
        yield f"It was trained for {counted(result.steps or 0, 'step')}."
    fitted_on = pick.limit.fitted_on if pick.limit else []
    given = [{**sizes, "train": count} for count in fitted_on] or [dict(sizes)] * len(tasks)
    if cut := [
        f"{own[name]:,} of the {count:,} {name} examples{f' of {data.label_type!r}' if len(tasks) > 1 else ''}"
        for data, own in zip(tasks, given, strict=True)
        for name, count in data.sizes.items()
        if count > own[name]
    ]:
        yield f"For lack of time, it was given {' and '.join(filter(None, [', '.join(cut[:-1]), cut[-1]]))}."


def passed_over(reasons: Mapping[str, str], result: FineTuneResult) -> Iterator[str]:
    """By cause, the models that the result's ranking does not list among its failures."""
    listed = {failure.model for failure in getattr(result.ranking, "failures", ())}
    for cause in dict.fromkeys(reasons.values()):
        if names := [name for name, own in reasons.items() if own == cause and name not in listed]:
            yield f"{', '.join(names)}: {cause}"


def _by_name(layers: LayerChoice) -> list[str]:
    given = {"frozen": layers.frozen, "top_layer": layers.top_layer}
    return [option(name, value) for name, value in given.items() if isinstance(value, str)]


def not_analysed(layers: LayerChoice) -> str:
    return (
        f"There was no time for a layer analysis, so {_by_name(layers)[0]} was not used. "
        f"Raise {option('time_budget')}, or give a layer's number."
    )


def unused_by_a_head(layers: LayerChoice, options: TrainOptions) -> Iterator[str]:
    """A warning for what shapes the model only in training steps."""
    unused = _by_name(layers)
    unused += ["the layers in embeddings_options"] if "layers" in options.flair.embeddings else []
    unused += ["the weights of classes"] if options.flair.model.get("loss_weights") else []
    unused += [option(name) for name in ("learning_rate", "max_epochs") if name in options.trainer]
    unused += [option(f"train_with_{name}") for name in options.trained_on if name != "train"]
    if unused:
        yield f"The head was fitted without {' or '.join(unused)}, for lack of time. Raise {option('time_budget')}."
