"""Fits the winner's run into the time that is left: how it is trained, and on how much of each split."""

import math
from dataclasses import replace

from flair_ranker.disk import digest
from flair_ranker.errors import RankerValueError, option
from flair_ranker.search.budget import FEWEST_EXAMPLES, FEWEST_STEPS, Budget, Price
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.checkpoints import notes_in
from flair_ranker.training.head_start import EXTRA_LAYERS, PROBED_EXAMPLES
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import SET_BY_FROZEN, TrainOptions
from flair_ranker.training.schedule import MARGIN, Limit

_SPARE_EXAMPLES = 1.5  # Times those that the estimated steps can use. Preparing more would only cost time.
_EXAMPLES_OF_A_CLASS = 30
_ADVISED = 1.5  # Times the least budget that would do.


def allot(
    pick: Pick, price: Price, budget: Budget, tasks: TaskSet, options: TrainOptions, base: BasePath
) -> tuple[Pick, dict[str, int]]:
    """The pick with its limit, and the most examples of each split."""
    steps = price.steps_in(budget.left, from_trial=pick.start is not None)
    examples = sum(data.sizes.get(name, 0) for data in tasks for name in options.trained_on)
    batch = recipe.schedule(examples, options.trainer.get("mini_batch_size"), from_probe=True)[0]
    may_be_head = pick.start is None and _needs_steps(pick) is None
    fewest = min(_fewest_steps(tasks, batch) if may_be_head else FEWEST_STEPS, price.steps)
    if steps < fewest:
        return for_head_alone(pick, price, budget, tasks)
    spare = max(budget.left - MARGIN * price.training(), 0) / MARGIN
    sizes = dict.fromkeys(["dev", "test"], price.most_held_out(spare))
    sizes |= dict.fromkeys(
        options.trained_on, max(int(min(_SPARE_EXAMPLES * steps * batch, examples)), PROBED_EXAMPLES)
    )
    # The sizes follow the clock, and a checkpoint holds only for the same examples.
    call = digest([pick.encoder.name, budget.total, options.trained_on, [data.sizes for data in tasks]])
    sizes = notes_in(base.work).get(call, sizes)
    limit = Limit(
        deadline=budget.deadline,
        cut_to=steps if steps < price.steps else math.inf,
        least_seconds=may_be_head * min(FEWEST_STEPS, price.steps) * price.step,
        notes={call: sizes},
    )
    return replace(pick, limit=limit), sizes


def _fewest_steps(tasks: TaskSet, batch: int) -> float:
    """That beat a head alone. It reads about three examples while a step takes one, which counts with many classes."""
    needed = sum(
        min(_EXAMPLES_OF_A_CLASS * len(data.classes), max(data.sizes["train"] - PROBED_EXAMPLES, 0)) for data in tasks
    )
    return max(FEWEST_STEPS, 0 if tasks.needs_words else needed / batch)


def _needs_steps(pick: Pick) -> str | None:
    """The option with which no closed form fits the head."""
    return next((own for own in (*EXTRA_LAYERS, "decoder") if pick.options.model.get(own)), None)


def for_head_alone(pick: Pick, price: Price, budget: Budget, tasks: TaskSet) -> tuple[Pick, dict[str, int]]:
    """Like `allot`, where there is no time for steps."""
    name, spent = pick.encoder.name, budget.total - budget.left
    too_small = f"A {option('time_budget')} of {budget.total:g} s is too small to"

    def advice(seconds: float) -> str:
        return f"Give at least {math.ceil(_ADVISED * max(spent + seconds, budget.total))} s"

    if own := _needs_steps(pick):
        seconds = price.training() - max(price.steps - FEWEST_STEPS, 0) * price.step
        raise RankerValueError(
            f"{too_small} fine-tune {name}, and {option(own)} needs training. {advice(seconds)}, or leave it out."
        )
    once, per_text = price.setup + price.evaluation, MARGIN * price.probed_text
    if (texts := (budget.left - once) / per_text) < min(FEWEST_EXAMPLES, tasks.report.used):
        seconds = once + 4 * FEWEST_EXAMPLES * per_text
        if spent > seconds:  # No smaller model would help.
            raise RankerValueError(
                f"{too_small} train even a head: about {spent:.0f} s went before it. {advice(seconds)}."
            )
        raise RankerValueError(f"{too_small} train even a head on {name}. {advice(seconds)}, or a smaller model.")
    layer = pick.layers.for_head_alone(pick.encoder.look_up(needs_words=tasks.needs_words).depth, tasks)
    embeddings = {name: own for name, own in pick.options.embeddings.items() if name not in SET_BY_FROZEN}
    head = replace(
        pick,
        layers=LayerChoice(frozen=layer, analysis=pick.layers.analysis),
        options=replace(pick.options, embeddings=embeddings),
        limit=Limit(deadline=budget.deadline, is_probe_alone=True),
        start=None,
    )
    spare = max(texts - sum(data.sizes["train"] for data in tasks), 0) * per_text / MARGIN
    return head, dict.fromkeys(["dev", "test"], price.most_held_out(spare)) | {"train": int(texts / len(tasks))}
