"""What a new run takes over from the run that `init` names."""

import dataclasses
import logging
from collections.abc import Mapping

from capskit.core.errors import CapskitError, option
from capskit.data.readers.reading import Reading
from capskit.data.schema import TableLayout
from capskit.inputs.base import Input
from capskit.models.base import Model

log = logging.getLogger(__name__)


def reading(asked: Reading, parent: Model) -> Reading:
    """The new data may have other columns, unless the model's weights belong to particular ones."""
    schema = parent.input.schema
    own = TableLayout(columns=schema.table.columns, roles=schema.table.roles)
    table = own if schema.features else TableLayout()
    regression = schema.regression and asked.asked.task is None
    schema = dataclasses.replace(
        schema, table=table, encoding="", ignored=(), arrays=(), regression=regression
    )
    recording = dataclasses.replace(schema.recording, step_labels="", step_groups="")
    schema = dataclasses.replace(schema, recording=recording)
    if parent.input.words and not schema.features:  # other columns would make a mixed table
        asked = asked.told(kind="text")
    return dataclasses.replace(parent.objective.reading_for_heir(asked), schema=schema)


def fitted_input(parent: Model, new: Input, options: Mapping[str, object]) -> Input:
    """`new` is what the run's own data would give."""
    for key in options.keys() & {"crop", "standardise"}:
        raise CapskitError(
            f"{option('init')} keeps that run's preprocessing; leave {key} out of {option('set')}."
        )
    if options.get("preset") == "default":
        raise CapskitError(
            f"{option('init')} keeps that run's settings; leave preset=default out of "
            f"{option('set')}."
        )
    return parent.objective.handed_down(new)


def copy_weights(model: Model, parent: Model) -> None:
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
