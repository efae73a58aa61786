import itertools

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients

import capskit
from capskit.kernels.convolution import fused, plan, reference
from capskit.nn import PrimaryCapsules

# batch, in, out, image, kernel, stride, padding, tile
CASES = [
    (3, 5, 7, (20, 20), (9, 9), (2, 2), (0, 0), (6, 6)),
    (1, 1, 1, (9, 9), (9, 9), (2, 2), (0, 0), (2, 2)),
    (2, 19, 35, (23, 31), (9, 5), (2, 1), (0, 2), (4, 6)),
    (5, 33, 3, (7, 11), (3, 3), (1, 1), (1, 1), (7, 4)),
    (2, 4, 6, (17, 13), (7, 4), (3, 2), (3, 1), (3, 8)),
    (2, 3, 4, (4, 5), (3, 2), (1, 1), (7, 6), (2, 3)),  # whole tiles lie in the padding
    (150, 261, 5, (4, 4), (3, 3), (1, 1), (0, 0), (2, 2)),  # more than a block of each size
    (260, 3, 263, (4, 4), (3, 3), (1, 1), (0, 0), (2, 2)),
]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_at_any_size(case, layout, instruction_set, kernel_calls):
    batch, in_channels, out_channels, size, kernel, stride, padding, tile = case
    images = torch.randn(batch, in_channels, *size).to(memory_format=layout).requires_grad_()
    weight = (
        torch.randn(out_channels, in_channels, *kernel).to(memory_format=layout).requires_grad_()
    )
    inputs = {"images": images, "weight": weight}
    ours = value_and_gradients(
        lambda: fused.tiled_conv2d(images, weight, stride, padding, tile)[0], inputs
    )
    expected = value_and_gradients(
        lambda: reference.conv2d(images.double(), weight.double(), stride, padding), inputs
    )
    assert_all_near(ours, expected, 2e-5)
    assert kernel_calls.count("plane_products") == 3


def test_every_plan_that_can_be_chosen_is_a_correlation():
    for kernel, stride, tile in itertools.product(range(2, 20), range(1, 5), range(2, 10)):
        if kernel <= stride or tile + plan.taps(kernel, stride) - 1 > plan.LONGEST_PHASE:
            continue
        axis = plan.axis_plan(kernel, stride, tile)
        assert len(axis.inputs) == plan.plane_count(kernel, stride, tile)
        signal, taps = torch.randn(8, (tile - 1) * stride + kernel), torch.randn(kernel)
        products = (signal @ axis.inputs.T) * (axis.filters @ taps)
        expected = signal.unfold(1, kernel, stride) @ taps
        assert_near(products @ axis.outputs[axis.point_of_plane], expected, name=str(axis))


def test_tiles_are_chosen_only_where_they_pay():
    assert plan.choose_tiles(128, (256, 256), (6, 6), (9, 9), (2, 2)) == [6, 6]
    assert plan.choose_tiles(128, (256, 256), (10, 12), (9, 9), (2, 2)) == [5, 6]
    assert plan.choose_tiles(1, (256, 256), (6, 6), (9, 9), (2, 2)) is None
    assert plan.choose_tiles(128, (256, 256), (6, 6), (1, 1), (1, 1)) is None
    assert plan.choose_tiles(128, (256, 256), (6, 6), (11, 11), (1, 1)) is None
    assert plan.choose_tiles(128, (1, 256), (20, 20), (9, 9), (1, 1)) is None


@pytest.mark.parametrize("frozen", ["nothing", "features", "weight"])
def test_primary_capsules_take_the_kernel_and_skip_unwanted_gradients(frozen, kernel_calls):
    layer, features = PrimaryCapsules(64, 8, 8, 9, stride=2), torch.randn(32, 64, 20, 21)
    inputs = {"features": features, "weight": layer.conv.weight, "bias": layer.conv.bias}
    inputs = {
        name: t for name, t in inputs.items() if t.requires_grad_(name != frozen).requires_grad
    }
    ours = value_and_gradients(lambda: layer(features).pose, inputs)
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(lambda: layer(features).pose, inputs), 2e-5)
    assert kernel_calls.count("plane_products") == len(inputs)


@pytest.mark.filterwarnings("ignore:Input #")
def test_gradcheck_on_the_kernel_itself():
    def convolve(images, weight):
        return fused.tiled_conv2d(images, weight, [2, 1], [1, 0], [2, 3])[0]

    inputs = [torch.randn(2, 2, *size, requires_grad=True) for size in ((6, 5), (3, 2))]
    assert torch.autograd.gradcheck(convolve, inputs, eps=0.5, atol=1e-4, rtol=1e-3)
