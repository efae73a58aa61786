import itertools

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients

import capskit
from capskit.kernels.convolution import direct, plan, reference, tiled, winograd
from capskit.nn import PrimaryCapsules
from capskit.nn.convolution import Conv2d, ConvStack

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
        lambda: tiled.tiled_conv2d(images, weight, stride, padding, tile)[0], inputs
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
        return tiled.tiled_conv2d(images, weight, [2, 1], [1, 0], [2, 3])[0]

    inputs = [torch.randn(2, 2, *size, requires_grad=True) for size in ((6, 5), (3, 2))]
    assert torch.autograd.gradcheck(convolve, inputs, eps=0.5, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "size", "padding"),
    [
        (1, 16, 16, (1, 1), 1),
        (3, 32, 48, (7, 14), 1),
        (2, 112, 16, (9, 6), 0),
        (29, 16, 80, (5, 6), 2),  # several blocks of tiles for each thread
    ],
)
def test_winograd_values_and_gradients(
    batch, inputs, outputs, size, padding, layout, instruction_set, kernel_calls
):
    images = torch.randn(batch, inputs, *size).to(memory_format=layout).requires_grad_()
    weight = torch.randn(outputs, inputs, 3, 3).to(memory_format=layout).requires_grad_()
    both, window = {"images": images, "weight": weight}, ((1, 1), (padding, padding))
    ours = value_and_gradients(lambda: winograd.conv2d(images, weight, padding), both)
    expected = value_and_gradients(
        lambda: reference.conv2d(images.double(), weight.double(), *window), both
    )
    assert_all_near(ours, expected, 1e-5)
    assert kernel_calls == ["winograd_conv2d"] * 2 + ["winograd_filter_gradient"]


@pytest.mark.parametrize("channels", [(3, 16), (48, 80)], ids=str)
@pytest.mark.parametrize("case", CASES[:7], ids=str)
def test_direct_values_and_gradients(case, channels, instruction_set, kernel_calls):
    (batch, _, _, size, kernel, *window, _), (inputs, outputs) = case, channels
    both = {
        "images": torch.randn(batch, inputs, *size),
        "weight": torch.randn(outputs, inputs, *kernel),
    }
    both["bias"] = torch.randn(outputs)
    images, weight, bias = (each.requires_grad_() for each in both.values())
    ours = value_and_gradients(lambda: direct.conv2d(images, weight, *window, bias), both)
    expected = value_and_gradients(
        lambda: reference.conv2d(images.double(), weight.double(), *window) + bias[:, None, None],
        both,
    )
    assert_all_near(ours, expected)
    of_images = ["direct_image_gradient"] if inputs == 48 else []
    assert kernel_calls == ["direct_conv2d", *of_images, "direct_filter_gradient"]


@torch.no_grad()
@pytest.mark.parametrize("last", [[], [torch.nn.ReLU()]], ids=["linear", "rectified"])
def test_inference_runs_a_whole_stem_in_one_call(last, instruction_set, kernel_calls):
    layers, images = [], torch.randn(2, 3, 7, 6)
    for inputs, outputs, side in (3, 48, 3), (48, 5, 2), (5, 71, 1):
        norm = torch.nn.BatchNorm2d(outputs).eval()
        for values in (norm.weight, norm.bias, norm.running_mean):
            values.normal_()
        norm.running_var.uniform_(0.5, 2)
        layers += [Conv2d(inputs, outputs, side, (2, 1), 1, bias=False), norm, torch.nn.ReLU()]
    stem = ConvStack(*layers[:-1], *last)
    for _ in range(2):  # what is changed in place must count at once
        stem[3].weight.data.normal_()
        with capskit.backend("reference"):
            expected = stem(images)
        assert_near(stem(images), expected)
    assert kernel_calls == ["conv_blocks"] * 2
    assert stem(images * torch.nan)[:, :, 1, 1].isnan().all()
    stem[4].register_forward_hook(lambda *_: kernel_calls.append("hook"))
    assert_near(stem(images), expected)
    assert kernel_calls[3:] == ["conv_blocks", "hook", "conv_blocks"]


@pytest.mark.parametrize(
    ("batch", "outputs", "stride", "gradients", "kernels"),
    [
        (16, 32, 1, True, ["winograd_conv2d"]),
        (200, 32, 1, False, ["winograd_conv2d"]),
        (1, 32, 2, False, ["direct_conv2d"]),
        (1, 32, 1, True, []),
        (16, 32, 2, True, ["direct_conv2d"]),
        (16, 24, 1, False, []),
    ],
)
def test_a_small_filter_takes_the_kernel_that_suits(
    batch, outputs, stride, gradients, kernels, kernel_calls
):
    layer, images = Conv2d(16, outputs, 3, stride, 1), torch.randn(batch, 16, 8, 8)
    with torch.set_grad_enabled(gradients):
        assert_near(layer(images), torch.nn.Conv2d.forward(layer, images))
    assert kernel_calls == kernels
