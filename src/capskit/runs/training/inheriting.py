"""What a new run takes over from the run that `init` names."""

import dataclasses
import logging
from collections.abc import Mapping

from capskit.core.errors import CapskitError, option
from capskit.data.preprocessing import Preprocessing
from capskit.models.base import Model

log = logging.getLogger(__name__)


def inherited_preprocessing(
    old: Preprocessing, new: Preprocessing, options: Mapping[str, object]
) -> Preprocessing:
    for key in options.keys() & {"crop", "standardise"}:
        raise CapskitError(
            f"{option('init')} keeps that run's preprocessing; leave {key} out of {option('set')}."
        )
    if options.get("preset") == "default":
        raise CapskitError(
            f"{option('init')} keeps that run's settings; leave preset=default out of "
            f"{option('set')}."
        )
    if old.objects.usual_sizes:  # a detector takes crops or scenes of any size
        return dataclasses.replace(new, shape=(old.channels, *new.shape[1:]))
    if old.kind != new.kind:
        raise CapskitError(
            f"The {option('init')} run takes {old.kind} data, but this is {new.kind} data."
        )
    background = None if old.standardise else new.background
    return dataclasses.replace(old, background=background, schema=new.schema)


def inherit_weights(model: Model, parent: Model) -> None:
    """Copies every weight that fits, except those of other classes and what `finish` fits."""
    own = {name: t for name, t in model.state_dict().items() if not name.startswith(model.fitted)}
    other_classes = (model.classes, model.task.objective) != (parent.classes, parent.task.objective)
    fitting = {
        name: tensor
        for name, tensor in parent.state_dict().items()
        if name in own
        and own[name].shape == tensor.shape
        and not (other_classes and name.startswith(model.class_weights))
    }
    model.load_state_dict(fitting, strict=False)
    if fresh := sorted({name.rpartition(".")[0] for name in own.keys() - fitting.keys()}):
        cause = "classes" if other_classes else "settings"
        log.info("The %s differ, so these layers start anew: %s.", cause, ", ".join(fresh))
