"""Which capsules ever switch on."""

import contextlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.nn import PrimaryCapsules, PrimaryMatrixCapsules
from capskit.reporting.findings.couplings import routed_layers
from capskit.reporting.report_data import ReportData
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
    words = [f"layer {int(each) + 1}" if each.isdigit() else each for each in layer.split(".")]
    return " ".join(words).replace("_", " ")


def activity(report_data: ReportData) -> list[Activity]:
    """From the primary capsules up."""
    model, seen = report_data.model, dict[str, list[Tensor]]()
    layers: dict[Any, str] = {**routed_layers(model)}
    for name, each in model.named_modules():
        if isinstance(each, PrimaryCapsules | PrimaryMatrixCapsules):
            layers[each] = f"{name}_capsules" if name == "primary" else name

    def record(layer: Any, inputs: Any, output: Capsules) -> None:
        seen.setdefault(layers[layer], []).append(output.activation.flatten(0, -2))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        score(model, report_data.sample.examples.unlabelled())
    found = []
    for layer, pieces in seen.items():
        values = torch.cat(pieces)
        names = tuple(map(str, range(values.shape[1])))
        scores = report_data.sample.scored.scores[report_data.sample.indices]
        # Class capsules are shown on the whole split: a few examples would leave classes out.
        if values.shape == scores.shape and torch.allclose(values.clamp(max=1), scores, atol=0.02):
            values, names = report_data.sample.scored.scores, model.score_names
        found.append(Activity(title_of(layer), names, values.mean(0), values.amax(0)))
    return found
