"""SegCaps beside our capsule U-Net and a plain one, on the user's images and masks."""

import dataclasses
from typing import Any

from capskit.core.errors import CapskitError
from capskit.experiments.trial import Experiment, Trial
from capskit.runs.budget import Budget

_SMALL_CROPS = (48,)  # a step of SegCaps on the usual ones takes seconds on a CPU


def _run(trial: Trial) -> dict[str, Any]:
    models, split = {}, ""
    for name in ("segcaps", "capsule-unet", "unet"):
        own = dataclasses.replace(trial, size=_SMALL_CROPS) if name == "segcaps" else trial
        result = own.train(name, name, {})
        if (dice := result["metrics"]["mean_dice"]) is None:
            raise CapskitError(f"The {result['split']} masks have no objects to find.")
        models[name], split = {"dice": dice, **trial.cost(name)}, result["split"]
    return {"measured": f"The Dice of the objects in %, over all {split} pixels", "models": models}


SEGCAPS = Experiment(
    _run,
    None,
    Budget(minutes=5),
    published={
        "data": "flat images in images/, with masks of two classes in masks/",
        "source": "LaLonde and Bagci 2018, on the lungs of LUNA16: a Dice of 98.48 for SegCaps, "
        "with 1.4 million weights, and 98.45 for a U-Net with 31 million",
    },
    departures="a far shorter run, on crops of 48 pixels; each type of child has its own weights, "
    "where the paper's share theirs; a child's couplings sum to one over positions too, where the "
    "paper routes each position alone; three iterations in the first layer too; a CapsuleNorm "
    "after each hidden layer, and no bias; crops that favour objects in place of a weighted loss; "
    "our own augmentation, rate and schedule",
    marks="masks",
)
