"""The report's figures, for Matplotlib. None of them touches pyplot or its global state."""

from capskit.plot.figures import (
    capsule_activity,
    clusters,
    confusion_matrix,
    fast_and_slow,
    learning_curves,
    mistakes,
    objects,
    parse_tree,
    part_by_part,
    pose_sweep,
    prior_samples,
    recall_and_precision,
    reconstructions,
    routing,
    templates,
)

__all__ = [
    "capsule_activity",
    "clusters",
    "confusion_matrix",
    "fast_and_slow",
    "learning_curves",
    "mistakes",
    "objects",
    "parse_tree",
    "part_by_part",
    "pose_sweep",
    "prior_samples",
    "recall_and_precision",
    "reconstructions",
    "routing",
    "templates",
]
