import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients

import capskit
from capskit.kernels.rendering import fused, reference
from capskit.kernels.rendering.reference import Background, Scene
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.layers.affine import invert, to_pose

# batch, parts, channels, template, canvas
CASES = [(3, 5, 1, (11, 11), (40, 40)), (2, 3, 3, (4, 7), (9, 21)), (1, 1, 2, (2, 2), (33, 3))]
MODES = ["stack", "everywhere", "footprint"]


def draw(mode, batch, parts, channels, template, canvas):
    """A function of the inputs, and those by name."""
    scene = Scene(
        torch.rand(parts, channels + (mode != "stack"), *template),
        invert(to_pose(torch.randn(batch, parts, 6) * torch.tensor([1, 1, 1, 0.1, 0.1, 0.1]))),
        torch.rand(batch, parts),
        torch.rand(batch, parts, channels),
    )
    background = Background(torch.rand(channels), torch.rand(()))
    target = torch.rand(batch, channels, *canvas)
    inputs = scene._asdict() | ({} if mode == "stack" else background._asdict())

    def run():
        if mode == "stack":
            return rendering.stack(scene, canvas)
        return rendering.log_likelihood(scene, background, target, 0.3, mode)

    return run, {name: each.requires_grad_() for name, each in inputs.items()}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_at_any_size(case, mode, instruction_set, kernel_calls):
    run, inputs = draw(mode, *case)
    ours = value_and_gradients(run, inputs)
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(run, inputs), 2e-4)
    assert kernel_calls == ["render", "render_gradients"]


@pytest.mark.parametrize("turns", [0, 0.25, 0.5])
def test_upright_and_quarter_turned_parts(turns, instruction_set):
    inverse = invert(to_pose(torch.tensor([[[0, 0, turns, 0, 0.1, -0.2]]])))
    scene = Scene(torch.rand(1, 1, 5, 6), inverse, torch.ones(1, 1), torch.ones(1, 1, 1))
    assert_near(fused.stack(scene, (20, 17)), reference.stack(scene, (20, 17)))


@pytest.mark.parametrize("value", [1e4, -1e30, torch.inf, torch.nan, 0])
def test_a_wild_pose_stays_in_bounds_and_in_its_example(value, instruction_set):
    run, inputs = draw("everywhere", *CASES[1])
    before = run()
    for entry in range(6):
        inputs["inverse"].data[0, 0].view(6)[entry] = value
        run().sum().backward()
    assert run()[1] == before[1]


@pytest.mark.parametrize("mode", MODES)
def test_second_derivatives(mode):
    run, inputs = draw(mode, *CASES[1])

    def slope():
        total = run().square().sum()
        return torch.autograd.grad(total, inputs["presence"], create_graph=True)[0]

    ours = value_and_gradients(slope, inputs)
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(slope, inputs), 1e-3)


@pytest.mark.parametrize("mixing", MODES[1:])
def test_the_reference_passes_gradcheck(mixing):
    inputs = [each.detach().double() for each in draw(mixing, 1, 2, 1, (3, 3), (5, 6))[1].values()]
    target = torch.rand(1, 1, 5, 6).double()

    def run(*values):
        scene, background = Scene(*values[:4]), Background(*values[4:])
        return reference.log_likelihood(scene, background, target, 0.5, mixing)

    assert torch.autograd.gradcheck(run, [each.requires_grad_() for each in inputs])


def test_wrong_shapes_never_reach_the_kernel():
    scene = Scene(
        torch.rand(2, 1, 3, 3), torch.rand(1, 3, 2, 3), torch.rand(1, 3), torch.rand(1, 3, 1)
    )
    with pytest.raises(capskit.CapskitError, match="templates"):
        fused.stack(scene, (4, 4))
