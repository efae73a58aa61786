import math

import pytest
import torch
from samples import assert_all_near, value_and_gradients

from capskit.core.window import Window
from capskit.kernels.clustering import em, fused, reference
from capskit.kernels.clustering.reference import Inputs

# window, child types, parent types, (in_dim, out_dim) or None for matrices, one slot for all
CASES = [
    (Window((1, 1), (1, 1)), 1, 1, (1, 1), False),
    (Window((6, 7), (3, 3), (2, 2)), 3, 5, None, False),  # the last row has no parent
    (Window((4, 5), (3, 2), (1, 1), (1, 2)), 9, 17, None, False),  # some windows are all padding
    (Window((7, 5), (2, 1), (3, 2), (0, 1)), 2, 33, (3, 7), False),  # gaps between windows
    (Window((12, 1), (12, 1)), 17, 10, None, True),
    (Window((1, 1), (1, 1)), 21, 3, (9, 4), True),
    (Window((9,), (4,), (1,), (3,), (2,), (1,)), 10, 4, (8, 8), False),
    (Window((3, 4, 2), (2, 3, 1), (1, 2, 1), (1, 1, 0)), 2, 9, (16, 5), False),
    (Window((3, 2), (4, 2), (2, 3), (1, 0), (1, 1), (0, 1), True), 3, 18, (8, 3), False),
    (Window((2, 2), (3, 3), (2, 2), transposed=True), 2, 3, None, False),
]


def make_inputs(window, types, parents, dims, tied, batch=3):
    in_dim, out_dim = dims or (16, 16)
    positions, slots = math.prod(window.grid), 1 if tied else math.prod(window.kernel)
    clusters = torch.randn(batch * math.prod(window.parent_grid), parents, 1 + 2 * out_dim)
    clusters[..., 1 + out_dim :].abs_().mul_(0.2)
    inputs = {
        "poses": torch.randn(batch, positions, types, in_dim),
        "activation": torch.rand(batch, positions, types),
        "weight": torch.randn(slots, types, parents, *((out_dim, in_dim) if dims else (4, 4))) / 2,
        "parents": clusters,
    }
    offsets = torch.rand(positions, out_dim) if tied else None
    return {name: tensor.requires_grad_() for name, tensor in inputs.items()}, offsets


@pytest.mark.parametrize(
    "options",
    [("none",), ("distance",), ("dot",), ("cosine",), ("dot", True), ("distance", True, False)],
    ids=str,
)
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_values_and_gradients_at_any_size(case, options, instruction_set, kernel_calls):
    inputs, offsets = make_inputs(*case)
    options = reference.Options(case[0], case[3] is None, *options)
    given = Inputs(**inputs, offsets=offsets)
    ours = value_and_gradients(lambda: fused.step(given, options), inputs)
    wide = Inputs._make(None if t is None else t.double() for t in given)
    assert_all_near(ours, value_and_gradients(lambda: reference.step(wide, options), inputs), 2e-5)
    assert kernel_calls == ["clustering_step", "clustering_gradients"]


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("case", [(CASES[0][0], 2, 1, (1, 1), False), *CASES[1:]], ids=range(10))
def test_all_of_em_at_any_size(case, iterations, instruction_set, kernel_calls):
    inputs, offsets = make_inputs(*case)
    del inputs["parents"]
    inputs["betas"] = torch.randn(case[2], 2, requires_grad=True)
    wiring = reference.Options(case[0], case[3] is None, "distance")
    options = wiring, reference.EmOptions(iterations, 0.01, 0.07, 0.15)
    ours = value_and_gradients(lambda: em.route(*inputs.values(), offsets, *options), inputs)
    wide = [None if each is None else each.double() for each in (*inputs.values(), offsets)]
    assert_all_near(ours, value_and_gradients(lambda: reference.em(*wide, *options), inputs), 1e-4)
    with torch.no_grad():
        assert torch.equal(em.route(*inputs.values(), offsets, *options), next(iter(ours.values())))
    assert kernel_calls == ["em", "em_gradients", "em"]


def test_children_far_from_every_parent_are_still_shared_out(instruction_set):
    window = Window((4, 4), (3, 3))
    poses, _, weight, parents = make_inputs(window, 2, 3, None, False)[0].values()
    poses, parents = poses.detach() * torch.logspace(0, 3, 16)[:, None, None], parents.detach()
    parents[..., 0] = -200
    options = reference.Options(window, True, "distance")
    for step in (fused.step, reference.step):
        mass = step(Inputs(poses, torch.ones(3, 16, 2), weight, parents), options)[..., 0]
        assert mass.sum().item() == pytest.approx(3 * 16 * 2)


def test_the_reference_passes_gradcheck():
    window = Window((3, 2), (2, 2), (1, 1), (0, 1))
    inputs, _ = make_inputs(window, 2, 2, (2, 3), False, batch=1)
    options = reference.Options(window, False, "distance", leak=True)
    wide = [tensor.double() for tensor in inputs.values()]
    assert torch.autograd.gradcheck(
        lambda *t: reference.step(Inputs(*t), options), wide, fast_mode=True
    )
