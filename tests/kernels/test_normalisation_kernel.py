import copy

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients
from torch import nn

import capskit
from capskit.nn.convolution import Conv2d, ConvStack


def stack_of(channels):
    norm = nn.BatchNorm2d(channels, momentum=0.3)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return ConvStack(norm, nn.ReLU())


def features_of(*shape, mean=0):
    return (mean + torch.randn(shape)).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("mean", [0, 30])
@pytest.mark.parametrize("shape", [(3, 1, 2, 1), (5, 7, 3, 4), (9, 35, 11, 10), (2, 32, 3, 3)])
@pytest.mark.parametrize("layers", [1, 2])
def test_values_gradients_and_statistics(layers, shape, mean, instruction_set, kernel_calls):
    stack, features = stack_of(shape[1])[:layers], features_of(*shape, mean=mean).requires_grad_()
    plain = nn.Sequential(*copy.deepcopy(stack)).double()
    ours = value_and_gradients(
        lambda: stack(features), {"features": features, **dict(stack.named_parameters())}
    )
    expected = value_and_gradients(
        lambda: plain(features.double()), {"features": features, **dict(plain.named_parameters())}
    )
    assert_all_near(ours, expected, 2e-5)
    assert_all_near(dict(stack.named_buffers()), dict(plain.named_buffers()))
    with torch.no_grad():
        assert_near(stack.eval()(features), plain.eval()(features.double()))
    assert kernel_calls == ["channel_moments", "normalise", "normalise_gradients", "normalise"]


@pytest.mark.parametrize(("inputs", "last"), [(3, 0), (16, 1)])
def test_a_whole_stem_is_one_node(inputs, last, instruction_set, kernel_calls):
    layers = []
    for sizes in (inputs, 32, (3, 2), 2, 1), (32, 48, 3, 1, 1), (48, 16, 3, 1, 0), (16, 80, 1):
        layers += [Conv2d(*sizes, bias=False), *stack_of(sizes[1])]
    stem = ConvStack(*layers[: len(layers) - last])
    images, plain = torch.randn(9, inputs, 19, 14), copy.deepcopy(stem).double()
    wanted = {"images": images.requires_grad_()} if inputs == 16 else {}
    ours = value_and_gradients(lambda: stem(images), wanted | dict(stem.named_parameters()))
    expected = value_and_gradients(
        lambda: plain(images.double()), wanted | dict(plain.named_parameters())
    )
    assert kernel_calls == ["stem", "stem_gradients"]
    assert_all_near(ours, expected, 1e-4)
    assert_all_near(dict(stem.named_buffers()), dict(plain.named_buffers()))


def test_what_is_not_a_number_stays_so(instruction_set):
    features = features_of(2, 3, 2, 2)
    features[0, 1, 0, 0] = torch.nan
    assert stack_of(3)(features).isnan().all(0).all(1).all(1).tolist() == [False, True, False]


def test_layers_with_hooks_are_called_and_so_are_frozen_ones_with_gradients(kernel_calls):
    stack, features, seen = stack_of(4), features_of(3, 4, 2, 2), []
    hook = stack[0].register_forward_hook(lambda *call: seen.append(call[2].min().item()))
    stack(features)
    hook.remove()
    assert seen[0] < 0
    assert stack.eval()(features).requires_grad
    assert not kernel_calls


def test_double_backward_through_a_stem_equals_the_reference(kernel_calls):
    stem = ConvStack(Conv2d(16, 16, 3, padding=1, bias=False), *stack_of(16))
    images = features_of(8, 16, 8, 8).requires_grad_()

    def penalty():
        [gradient] = torch.autograd.grad(stem(images).square().sum(), images, create_graph=True)
        return gradient.square().sum((1, 2, 3))

    inputs = {"images": images, **dict(stem.named_parameters())}
    ours = value_and_gradients(penalty, inputs)
    assert "stem" in kernel_calls
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(penalty, inputs), 1e-4)
