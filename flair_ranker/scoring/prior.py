"""What "auto" adds to the probe: a correction for the models whose frozen features promise too much."""

from dataclasses import replace

from flair_ranker.scoring.scores import ModelScore, TaskScore

# For the odds of a causal model's score. benchmarks/agreement.py tests it, and the other priors, on held-out tasks.
CAUSAL_ODDS = 0.75
WITH_PRIOR = "probe+prior"


def lowered(score: float, factor: float = CAUSAL_ODDS) -> float:
    """Multiplies explained over unexplained variance by `factor`. Chance and a perfect score stay where they are."""
    return factor * score / (1 - score + factor * score) if score > 0 else score


def as_causal(model: ModelScore) -> ModelScore:
    tasks = {label_type: _lowered_task(task) for label_type, task in model.tasks.items()}
    before = ", ".join(f"{task.score:.4f}" for task in model.tasks.values())
    note = f"The probe gave {before}. That is lowered, because decoders tend to fine-tune worse than they probe."
    return replace(model, tasks=tasks, notes=(*model.notes, note))


def _lowered_task(task: TaskScore) -> TaskScore:
    slope = CAUSAL_ODDS / (1 - task.score + CAUSAL_ODDS * task.score) ** 2 if task.score > 0 else 1.0
    return replace(
        task,
        score=lowered(task.score),
        lowered_by=task.score - lowered(task.score),
        errors=None if task.errors is None else [slope * error for error in task.errors],
        layer_scores={layer: lowered(score) for layer, score in task.layer_scores.items()},
        uniform_score=None if task.uniform_score is None else lowered(task.uniform_score),
    )
