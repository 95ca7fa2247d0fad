"""Tests what "auto" could add to the probe, on tasks that did not set it: python -m benchmarks.choice

Needs the estimates that benchmarks.agreement has computed.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy import stats

from benchmarks.agreement import Agreement, Table, agreement, estimated, mean_of
from benchmarks.estimates import OURS
from benchmarks.ground_truth import CHOSE_THE_DEFAULT, POOL, fine_tuned
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.scoring.prior import lowered

PROBE = "probe, layermean"
FACTORS = [1.0, 0.9, 1.1, 0.75, 1.33, 0.5, 2.0]  # The weakest first, because it wins a tie.


def families(real: Table) -> Iterator[tuple[str, dict[str, Table]]]:
    """Each idea, and the predictions of its settings."""
    checkpoints = [Transformer(model).look_up() for model in POOL]
    methods = {method: estimated(method, real) for method in OURS}
    probe = methods[PROBE]

    def by_task(predict: Callable[[str], np.ndarray]) -> Table:
        return {task: predict(task) for task in real}

    def with_prior(exponents: np.ndarray, factor: float) -> Table:
        return by_task(lambda task: np.vectorize(lowered)(probe[task], factor**exponents))

    def blended(other: Table) -> Table:
        return by_task(lambda task: stats.zscore(probe[task]) + stats.zscore(other[task]))

    yield "Nothing", {"-": probe}
    yield "Another estimator or aggregator", methods
    yield "A blend with one of them", {method: blended(scores) for method, scores in methods.items()}
    traits = {
        "decoders": np.array([checkpoint.is_causal for checkpoint in checkpoints]),
        "each doubling of depth": np.log2([checkpoint.depth / 12 for checkpoint in checkpoints]),
        "each doubling of width": np.log2([checkpoint.width / 768 for checkpoint in checkpoints]),
    }
    for trait, exponents in traits.items():
        yield f"A factor for {trait}", {f"{factor:g}": with_prior(exponents, factor) for factor in FACTORS}


def held_out(settings: Mapping[str, Table], real: Table) -> Iterator[tuple[str, Agreement]]:
    """For each task, the setting with the best mean tau on the others, and how it does here."""
    found = {name: {task: agreement(table[task], real[task]) for task in real} for name, table in settings.items()}
    for task in real:
        taus = {name: sum(own.tau for t, own in tasks.items() if t != task) for name, tasks in found.items()}
        chosen = max(taus, key=taus.__getitem__)
        yield chosen, found[chosen][task]


def main() -> None:
    real = {task: seeds.mean(axis=0) for task, seeds in fine_tuned().items() if task in CHOSE_THE_DEFAULT}
    print("| Added to the probe | Tau | Pearson | Regret at 1 | Regret at 3 | Chosen without each task |")
    print("| --- " + "| ---: " * 4 + "| --- |")
    for idea, settings in families(real):
        chosen, results = zip(*held_out(settings, real), strict=True)
        print("| " + " | ".join([idea, *mean_of(results).cells(), "; ".join(dict.fromkeys(chosen))]) + " |")


if __name__ == "__main__":
    main()
