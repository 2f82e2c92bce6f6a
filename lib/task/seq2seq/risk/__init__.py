"""Minimum risk training (Shen et al., 2016): a model learns to prefer those of its own translations that score well.

`candidates.py` draws the translations, `scores.py` scores them, and `objective.py` holds the formulas.
`problem.py` puts these together for the training step.
"""
