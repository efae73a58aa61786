import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients
from torch.utils.checkpoint import checkpoint

import capskit
from capskit.kernels.decoding import fused, reference
from capskit.routing import DynamicRouting

FEW_CALLS = ["conv_blocks", "squash", "routing_one_example", "squash", "decode"]


@pytest.mark.parametrize("widths", [[1], [5, 33], [40, 17, 784]], ids=str)
@pytest.mark.parametrize("dim", [3, 16, 21])
def test_values_at_any_size(dim, widths, instruction_set, kernel_calls):
    pose, lengths = torch.randn(1, 4, dim), torch.rand(1, 4)
    sizes = zip([4 * dim, *widths], widths, strict=False)
    layers = [(torch.randn(outputs, inputs) / 3, torch.randn(outputs)) for inputs, outputs in sizes]
    drawn = fused.decode(pose, lengths, layers, (1, widths[-1]))
    assert_near(drawn, reference.decode(pose, lengths, layers))
    assert kernel_calls == ["decode"]
    assert fused.decode(pose * torch.nan, lengths, layers, drawn.shape).isnan().all()


@pytest.mark.parametrize(
    "change",
    [
        None,
        lambda model: model.class_capsules.register_forward_hook(lambda *it: it[2] + it[2]),
        lambda model: model.stem[1].register_forward_hook(lambda *call: 2 * call[2]),
        lambda model: setattr(model.class_capsules, "routing", DynamicRouting(leak=True)),
        lambda model: setattr(model.primary, "squash", "half"),
        lambda model: model.decoder.layers.__setitem__(1, torch.nn.Tanh()),
    ],
)
@torch.no_grad()
def test_one_image_takes_a_few_calls_unless_the_model_is_changed(change, kernel_calls):
    model, image = capskit.load("mnist-compact"), torch.rand(1, 1, 28, 28)
    if change:
        change(model)
    ours = model(image)
    assert (kernel_calls == FEW_CALLS) == (change is None)
    with capskit.backend("reference"):
        expected = model(image)
    for name in ("scores", "pose", "reconstruction"):
        assert_near(getattr(ours, name), getattr(expected, name))


def test_training_takes_the_same_shortcut(kernel_calls):
    model = capskit.create_model("compact", input_shape=(1, 28, 28), num_classes=3)
    images, learned = torch.rand(8, 1, 28, 28), dict(model.named_parameters())

    def step():
        return value_and_gradients(lambda: model(images, torch.arange(8) % 3).loss, learned)

    with capskit.backend("reference"):
        expected = step()
    assert_all_near(step(), expected, 1e-3)
    assert kernel_calls[:4] == ["stem", "squash", "routing", "margin_loss"]


def test_a_first_step_can_be_checkpointed():
    model, image = capskit.load("mnist-compact").train(), torch.rand(4, 1, 28, 28)
    checkpoint(lambda x: model(x, torch.arange(4)).loss, image, use_reentrant=False).backward()
    assert model.stem[0].weight.grad.any()
