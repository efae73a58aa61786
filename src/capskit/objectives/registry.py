"""Objectives by the names that tasks and checkpoints use."""

from capskit.objectives.base import Objective
from capskit.objectives.classes import Classes
from capskit.objectives.clusters import Clusters
from capskit.objectives.masks import Masks
from capskit.objectives.multi_label import MultiLabel
from capskit.objectives.objects import ObjectsInCrops, ObjectsInScenes
from capskit.objectives.regression import Regression
from capskit.objectives.structure import Structure

_ALL = Classes, MultiLabel, Regression, Clusters, Structure, ObjectsInCrops, ObjectsInScenes, Masks
OBJECTIVES: dict[str, type[Objective]] = {each.name: each for each in _ALL}


def objective_of(learns: str, labelling: str) -> type[Objective]:
    """From what a model `learns`, and what the reader found the labels to be for."""
    follows_the_data = learns == "classes" or labelling == "scenes"
    return OBJECTIVES[labelling if follows_the_data else learns]
