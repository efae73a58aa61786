"""What each routed layer does with one input, and how far that is from no routing."""

import collections
import contextlib
import copy
import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.nn.capsule_conv import CapsuleConv
from capskit.nn.routed import RoutedLayer


class Trace(NamedTuple):
    """One layer at work on one example. Capsules are numbered by position, and then by type."""

    name: str
    layer: RoutedLayer
    grid: tuple[int, ...]  # that of the children; () if they have no place
    children: Tensor  # (position, type) activations
    parents: Tensor  # likewise
    sources: Tensor  # (parent position, slot): the child in each slot of a window; -1 for padding
    couplings: Tensor  # (iteration, parent position, slot, parent type)
    earlier: tuple[Tensor, ...]  # the parents' activations after each iteration but the last

    def per_child(self, values: Tensor) -> Tensor:
        """Sums `(iteration, parent position, slot, type)` to `(iteration, child, type)`."""
        totals = values.new_zeros(len(values), 1 + self.children.numel(), values.shape[3])
        return totals.index_add(1, 1 + self.sources.flatten(), values.flatten(1, 2))[:, 1:]

    def entropy(self) -> tuple[Tensor, Tensor]:
        """`(iteration,)` each, summed over children: that of the couplings, and of uniform ones."""
        sums = (self.couplings, torch.special.entr(self.couplings), torch.ones_like(self.couplings))
        total, entropy, choices = (self.per_child(each).sum(2) for each in sums)
        real = total > 0  # and below 1 under a leak, whose share is left out
        entropy = (entropy / total + total.log()).where(real, 0)
        return entropy.sum(1), choices.log().where(real, 0).sum(1)


def routed_layers(model: nn.Module) -> dict[RoutedLayer, str]:
    return {each: name for name, each in model.named_modules() if isinstance(each, RoutedLayer)}


@torch.no_grad()
def trace(model: nn.Module, x: Tensor, with_earlier: bool = False) -> list[Trace]:
    """For a batch of one, in the order of the layers. Couplings take the reference path."""
    layers, traces = routed_layers(model), []

    def record(layer: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        try:
            parents, couplings = layer.forward(*inputs, **options, couplings=True)
        except CapskitError:  # its routing never calls `normalise`
            return
        given = inputs[0]
        if isinstance(given, Capsules):
            active = given.activation[0]
        else:  # a bare tensor is a sequence, with one child at each step
            active = torch.ones(given.shape[1:-1])
            active = active[:, None] if active.ndim == 1 else active
        children, grid = active.reshape(-1, active.shape[-1]), tuple(active.shape[:-1])
        sources = torch.arange(children.numel())[None]
        if isinstance(layer, CapsuleConv):
            sources = layer.window(grid).unfold(1 + sources.view(1, *children.shape)) - 1
        found = parents.activation.reshape(len(sources), -1)
        couplings = couplings.reshape(len(couplings), *sources.shape, -1)
        stops_early = with_earlier and getattr(layer.routing, "iterations", 0) == len(couplings)
        earlier = tuple(
            _stopped_after(layer, count).forward(*inputs, **options).activation.reshape(found.shape)
            for count in range(1, len(couplings) if stops_early else 0)
        )
        name = layers[layer]
        traces.append(Trace(name, layer, grid, children, found, sources, couplings, earlier))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        model(x)
    return traces


def _stopped_after(layer: RoutedLayer, iterations: int) -> RoutedLayer:
    """A copy with the same weights, whose routing has fewer iterations."""
    copied = copy.deepcopy(layer)
    with torch.random.fork_rng(devices=[]):  # a router may draw weights of its own
        routing: Any = layer.routing
        copied.router = dataclasses.replace(routing, iterations=iterations).build(layer.shape)
    copied.router.load_state_dict(layer.router.state_dict(), strict=False)
    return copied.eval()


def coupling_entropy(model: nn.Module, inputs: Tensor) -> dict[str, list[float]]:
    """By routed layer and iteration: the couplings' entropy, as a share of that of uniform ones.

    1 means that routing changed nothing, and 0 that every child chose one parent.
    """
    totals: dict[str, Tensor] = collections.defaultdict(lambda: torch.zeros(()))
    for x in inputs.split(1):
        for each in trace(model, x):
            totals[each.name] = totals[each.name] + torch.stack(each.entropy())
    return {
        name: (found / uniform).nan_to_num(1).clamp(0, 1).tolist()
        for name, (found, uniform) in totals.items()
    }
