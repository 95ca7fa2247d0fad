"""One model on one sample: scores, intervals, the baseline and robustness.

A `ModelScorer` runs the model and feeds a `TaskScorer` for each task, which feeds a `LayerScorer` for each layer. They
give a `ModelScore`, a `TaskScore` and a `LayerScore`.
"""
