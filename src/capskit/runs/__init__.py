"""Training, scoring and using a model, whatever its input and its objective.

`train` reads the data, and `training/plan.py` then makes every decision, as one frozen `RunSpec`
that is saved with the run. Nothing is written or deleted until all the runs of a command are
planned. Whatever is resumed, be it a run, folds or a comparison, is checked by
`spec.require_unchanged`.

Data order and augmentation are keyed by seed, epoch and example, and PyTorch's generator is seeded
at every step. A run therefore resumes without any saved random state.
"""
