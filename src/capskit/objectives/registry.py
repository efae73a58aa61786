"""Objectives by the names that tasks and checkpoints use."""

from capskit.objectives.base import Objective
from capskit.objectives.classes import Classes
from capskit.objectives.clusters import Clusters
from capskit.objectives.multi_label import MultiLabel
from capskit.objectives.objects import ObjectsInCrops, ObjectsInScenes
from capskit.objectives.regression import Regression
from capskit.objectives.structure import Structure

OBJECTIVES: dict[str, type[Objective]] = {
    "classes": Classes,
    "multi_label": MultiLabel,
    "regression": Regression,
    "clusters": Clusters,
    "structure": Structure,
    "objects": ObjectsInCrops,
    "scenes": ObjectsInScenes,
}


def objective_name(learns: str, multi_label: bool) -> str:
    """From what a model `learns` and what its data is like."""
    return "multi_label" if learns == "classes" and multi_label else learns
