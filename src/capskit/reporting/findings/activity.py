"""Which capsules ever switch on."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.reporting.findings.couplings import routed_layers
from capskit.reporting.report_data import Evidence
from capskit.runs.scoring import score

DEAD_BELOW = 0.05


class Activity(NamedTuple):
    """A layer's activations by capsule type, over all examples and positions."""

    title: str
    names: tuple[str, ...]
    mean: Tensor  # (type,)
    peak: Tensor  # (type,)

    @property
    def dead(self) -> list[str]:
        return [name for name, peak in zip(self.names, self.peak, strict=True) if peak < DEAD_BELOW]


def title_of(layer: str) -> str:
    """From a module's name, such as `hidden.0`."""
    kind, _, index = layer.partition(".")
    return f"hidden layer {int(index) + 1}" if index else kind.replace("_", " ")


def activity(evidence: Evidence) -> list[Activity]:
    """From the primary capsules up."""
    model, seen = evidence.model, dict[str, list[Tensor]]()
    layers: dict[Any, str] = {**routed_layers(model)}
    if (primary := getattr(model, "primary", None)) is not None:
        layers[primary] = "primary_capsules"

    def record(layer: Any, inputs: Any, output: Capsules) -> None:
        seen.setdefault(layers[layer], []).append(output.activation.flatten(0, -2))

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        score(model, evidence.sample.examples.unlabelled())
    finally:
        for hook in hooks:
            hook.remove()
    found = []
    for layer, pieces in seen.items():
        values = torch.cat(pieces)
        names = tuple(map(str, range(values.shape[1])))
        if layer == "class_capsules":  # a few examples would leave many classes out
            values, names = evidence.sample.scored.scores, model.classes
        found.append(Activity(title_of(layer), names, values.mean(0), values.amax(0)))
    return found
