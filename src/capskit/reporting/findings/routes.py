"""A routing as an explanation: which places in the input feed which parent, and the parse tree.

Capsules that have no place stand for the regions that feed them. The activation at an early
iteration is what the layer would give if it stopped there.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.inputs.tiles import MOST_WORDS
from capskit.models.base import Model
from capskit.nn.capsule_conv import CapsuleConv
from capskit.reporting.findings.activity import title_of
from capskit.reporting.findings.couplings import Trace, routed_layers, trace
from capskit.reporting.report_data import ReportData

_MOST_PARENTS, _MOST_CELLS, _MOST_STEPS = 10, 32, 512
_BRANCHES = (3, 2, 2)  # of the parse tree, from the top; any further levels have one

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the input


class Axis(NamedTuple):
    """Where the cells of a grid lie along one axis of the input, whose length counts as 1."""

    first: float  # the centre of the first cell
    step: float

    def after(
        self, kernel: int, stride: int, padding: int, dilation: int, transposed: bool
    ) -> Self:
        middle = dilation * (kernel - 1) / 2 - padding  # of the first window
        if transposed:
            return type(self)(self.first - middle * self.step / stride, self.step / stride)
        return type(self)(self.first + middle * self.step, self.step * stride)

    def edges(self, cells: int) -> list[float]:
        """Every place belongs to the cell with the nearest centre."""
        return [0, *(self.first + (at + 0.5) * self.step for at in range(cells - 1)), 1]

    def span(self, cell: int) -> tuple[float, float]:
        centre = self.first + cell * self.step
        return max(0, centre - self.step), min(1, centre + self.step)


class Parent(NamedTuple):
    name: str
    activations: list[float]  # by iteration; or only the last, where the routing has no others
    shares: Tensor  # (iteration, rows, columns): what each cell sends, where an even share is 1


class Routes(NamedTuple):
    """One layer's most active parents. A sequence has one row, and a volume is seen from above."""

    title: str
    rows: list[float]  # the edges of the cells
    columns: list[float]
    parents: list[Parent]

    @property
    def reach(self) -> float:
        """The largest difference from an even share; but slight ones should look slight."""
        return max(0.25, *(float((each.shares - 1).abs().max()) for each in self.parents))


class Node(NamedTuple):
    name: str
    activation: float
    share: float  # of all that its parent gets
    box: Box | None
    children: list["Node"]


class Explanation(NamedTuple):
    layers: list[Routes]
    tree: Node | None  # where layers are stacked


def explain(report_data: ReportData, example: int) -> Explanation:
    model, x = report_data.model, report_data.input(example)
    if not routed_layers(model):
        raise CapskitError("This model has no routing.")
    if not (traces := trace(model, x, with_earlier=True)):
        raise CapskitError("This model's routing has no couplings.")
    traces[0] = traces[0]._replace(grid=traces[0].grid or (1,))  # flat children share one place
    axes = first_axes = _first_axes(model, x, traces[0].grid)
    layers, grid, sent = [], traces[0].grid, torch.empty(0)
    for each in traces:
        couplings = each.per_child(each.couplings).unflatten(1, each.children.shape)
        # Children that have no place stand for the places that feed them.
        grid, weights = (each.grid, each.children) if each.grid else (grid, sent * each.children)
        shares = torch.einsum("pt,iptj->ipj", weights, couplings.expand(-1, len(weights), -1, -1))
        total = shares.sum(2, keepdim=True)
        shares = (shares / total).where(total > 0, 1 / shares.shape[2])
        named = each is traces[-1] and len(model.pose_names) == shares.shape[2]
        names = model.pose_names if named else _numbered(shares.shape[2])
        routes = _routes(each, names, shares, grid, axes)
        layers.append(_by_word(routes, x.shape[-1]) if report_data.tile(example).words else routes)
        sent = shares[-1]
        if isinstance(each.layer, CapsuleConv):
            axes = _through(axes, each.layer)
    tree = None
    if len(traces) > 1:
        root = int(traces[-1].parents.argmax())
        tree = _node(traces, len(traces), root, 1, first_axes)._replace(
            name=names[root % len(names)]
        )
    return Explanation(layers, tree)


def _numbered(count: int) -> list[str]:
    return [f"type {index}" for index in range(count)]


def _first_axes(model: Model, x: Tensor, grid: tuple[int, ...]) -> list[Axis]:
    """Through the model's convolutions if they lead to `grid`; otherwise the cells lie evenly."""
    sides = list(model.working_size if model.input.frame else x.shape[1:2])
    axes = [Axis(0.5 / side, 1 / side) for side in sides]
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) and not isinstance(
            module.padding, str
        ):
            axes = _through(axes, module)
            windows = zip(sides, module.kernel_size, module.stride, module.padding, strict=False)
            sides = [(side + 2 * pad - size) // stride + 1 for side, size, stride, pad in windows]
    return axes if tuple(sides) == grid else [Axis(0.5 / cells, 1 / cells) for cells in grid]


def _through(axes: list[Axis], layer: Any) -> list[Axis]:
    sides = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return list(map(Axis.after, axes, *sides, [layer.transposed] * len(axes)))


def _routes(
    traced: Trace, names: Sequence[str], shares: Tensor, grid: tuple[int, ...], axes: list[Axis]
) -> Routes:
    """Cells that are too many to tell apart are merged."""
    most_cells = (1, _MOST_STEPS) if len(grid) == 1 else (_MOST_CELLS, _MOST_CELLS)
    rows, columns = [[0.0, 1.0], *map(Axis.edges, axes, grid)][-2:]
    cells = shares.reshape(len(shares), -1, len(rows) - 1, len(columns) - 1, len(names)).mean(1)
    down, across = (
        math.ceil(side / most) for side, most in zip(cells.shape[1:3], most_cells, strict=True)
    )
    cells = F.avg_pool2d(cells.movedim(3, 1), (down, across), ceil_mode=True).movedim(1, 3)
    rows, columns = [*rows[:-1:down], 1], [*columns[:-1:across], 1]
    peaks = torch.stack([*traced.earlier, traced.parents]).amax(1)
    chosen = peaks[-1].argsort(descending=True, stable=True)[:_MOST_PARENTS].tolist()
    parents = [
        Parent(names[at], peaks[:, at].tolist(), len(names) * cells[..., at]) for at in chosen
    ]
    return Routes(title_of(traced.name), rows, columns, parents)


def _by_word(routes: Routes, count: int) -> Routes:
    """A cell for each word that is shown, also where a stride has merged them."""
    centres = (torch.arange(min(count, MOST_WORDS)) + 0.5) / count
    cells = torch.bucketize(centres, torch.tensor(routes.columns[1:-1]))
    parents = [each._replace(shares=each.shares[..., cells]) for each in routes.parents]
    return routes._replace(columns=[], parents=parents)


def _node(traces: list[Trace], level: int, index: int, share: float, axes: list[Axis]) -> Node:
    """A capsule and the children that send it most. Level 0 is that of the primary capsules."""
    active = traces[level - 1].parents if level else traces[0].children
    position, kind = divmod(index, active.shape[1])
    children = []
    if level:
        below = traces[level - 1]
        sources = below.sources[position]
        sent = below.couplings[-1, position, :, kind] * below.children.flatten()[sources]
        count = [*_BRANCHES, 1][min(len(traces) - level, len(_BRANCHES))]
        for slot in sent.argsort(descending=True, stable=True)[:count]:
            if sent[slot] > 0:
                part = float(sent[slot] / sent.sum())
                children.append(_node(traces, level - 1, int(sources[slot]), part, axes))
    box = _box(traces[:level], traces[0].grid, position, axes)
    return Node(f"type {kind}", float(active[position, kind]), share, box, children)


def _box(below: list[Trace], grid: tuple[int, ...], position: int, axes: list[Axis]) -> Box | None:
    """Around the primary capsules that can feed a position; None if that is all of them."""
    positions = torch.tensor([position])
    for each in reversed(below):
        if not isinstance(each.layer, CapsuleConv):
            return None
        sources = each.sources[positions]
        positions = (sources[sources >= 0] // each.children.shape[1]).unique()
    spans = [
        (axis.span(int(cells.min()))[0], axis.span(int(cells.max()))[1])
        for axis, cells in zip(axes, torch.unravel_index(positions, grid), strict=True)
    ]
    (top, bottom), (left, right) = [(0.0, 1.0), *spans][-2:]
    return left, top, right, bottom
