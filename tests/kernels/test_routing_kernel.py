import platform
import re

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients

import capskit
from capskit.kernels import native
from capskit.kernels.dynamic_routing import fused, reference, whole
from capskit.nn import CapsuleLinear
from capskit.routing import DynamicRouting

# batch, child, parent, in_dim, out_dim: around every lane count and block size
SIZES = [
    (1, 1, 1, 1, 1),
    (2, 7, 3, 4, 5),
    (5, 3, 2, 17, 3),
    (9, 70, 10, 8, 16),
    (17, 33, 7, 9, 13),
    (33, 5, 101, 3, 2),
    (67, 4, 12, 35, 41),  # this and the next keep the factors of their votes
    (64, 35, 10, 8, 16),
]
OPTIONS = [
    {"iterations": 1},
    {"iterations": 1, "gradients": "stopped"},
    {"iterations": 2, "leak": True},
    {"iterations": 5},
    {"logits": "replace", "agreement": "unit"},
    {"gradients": "stopped", "bias": True},
    {"squash": "half", "bias": True, "reduce": "mean"},
    {"squash": "exponential", "leak": True},
    {"squash": torch.nn.LayerNorm(5)},
]


def compare_backends(layer, poses, mask=None):
    inputs = {"poses": poses.requires_grad_(), **dict(layer.named_parameters())}
    ours = value_and_gradients(lambda: layer(poses, mask).pose, inputs)
    with capskit.backend("reference"):
        expected = value_and_gradients(lambda: layer(poses, mask).pose, inputs)
    assert_all_near(ours, expected, 5e-5)


def test_the_kernels_are_built_for_all_that_the_machine_runs():
    assert "baseline" in native.instruction_sets()
    capability = torch.backends.cpu.get_cpu_capability().lower()
    if platform.machine() == "x86_64" and capability in ("avx2", "avx512"):
        assert capability in native.instruction_sets()


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_values_and_gradients_at_any_size(sizes, instruction_set, kernel_calls):
    batch, children, parents, in_dim, out_dim = sizes
    layer = CapsuleLinear(children, in_dim, parents, out_dim)
    compare_backends(layer, torch.randn(batch, children, in_dim) / in_dim**0.5)
    assert kernel_calls == ["routing", "routing_gradients"]  # the reference backend calls nothing


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_option_with_a_mask(options, instruction_set, kernel_calls):
    layer = CapsuleLinear(7, 4, 3, 5, routing=DynamicRouting(**options))
    mask = torch.rand(11, 7) < 0.7
    compare_backends(layer, torch.randn(11, 7, 4).where(mask[..., None], torch.nan) / 2, mask)
    if options.keys() == {"iterations"}:
        assert kernel_calls == ["routing", "routing_gradients"]
    else:
        assert kernel_calls.count("routing_step") == layer.routing.iterations
        assert kernel_calls.count("routing_layer_gradients") == 1


@pytest.mark.parametrize("leak", [False, True])
@pytest.mark.parametrize("scale", [0, 1, 30, 1e4])
def test_one_step_matches_its_definition_for_any_logits(scale, leak, instruction_set):
    poses, weight = torch.randn(3, 7, 4), torch.randn(7, 3, 5, 4)
    query = scale * torch.randn(3, 3, 5)
    ours = fused.FusedSteps(poses, weight, 2, leak, True)(1, query)
    assert_near(ours, reference.step(poses.double(), weight.double(), query.double(), leak, True))


def test_strided_inputs_and_a_gradient_of_stride_zero():
    layer = CapsuleLinear(7, 4, 3, 5, routing=DynamicRouting(squash=lambda sums: sums))
    poses = (torch.randn(4, 14, 2) / 4).permute(2, 1, 0)[:, ::2].requires_grad_()
    (ours,) = torch.autograd.grad(layer(poses).pose.sum(), poses)
    with capskit.backend("reference"):
        (expected,) = torch.autograd.grad(layer(poses).pose.sum(), poses)
    assert_near(ours, expected)


def test_a_nan_reaches_its_own_example_only(instruction_set):
    poses = torch.randn(5, 7, 4)
    poses[2, 3, 1] = torch.nan
    finite = CapsuleLinear(7, 4, 3, 5)(poses).pose.isfinite().flatten(1).any(1)
    assert finite.tolist() == [True, True, False, True, True]


@pytest.mark.parametrize("threads", [1, 3])
def test_any_thread_count_is_right_and_repeats_bit_for_bit(threads):
    layer, poses = CapsuleLinear(50, 4, 3, 5), torch.randn(20, 50, 4) / 2
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        compare_backends(layer, poses)
        inputs = {"poses": poses, "weight": layer.weight}
        first, second = (value_and_gradients(lambda: layer(poses).pose, inputs) for _ in range(2))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_nothing_as_large_as_the_logits_is_saved_for_backward():
    layer, poses, sizes = CapsuleLinear(64, 2, 16, 4), torch.randn(32, 64, 2), []

    def note(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(poses.requires_grad_())
    # The poses, the weight, and each iteration's query and sums.
    assert sizes == [poses.numel(), layer.weight.numel(), 3 * 2 * 32 * 16 * 4]
    assert sum(sizes) < 32 * 64 * 16


def test_the_floating_point_mode_is_restored():
    CapsuleLinear(7, 4, 3, 5)(torch.randn(2, 7, 4))
    assert (torch.full((100_000,), 1e-30) * 1e-10).all()


@pytest.mark.filterwarnings("ignore:Input #")
def test_gradcheck_on_the_kernel_itself(kernel_calls):
    layer = CapsuleLinear(4, 3, 2, 3)

    def route(poses, weight):
        return torch.func.functional_call(layer, {"weight": weight}, poses).pose

    inputs = (torch.randn(2, 4, 3) / 2).requires_grad_(), layer.weight
    assert torch.autograd.gradcheck(route, inputs, eps=1e-2, atol=2e-3, rtol=1e-2)
    assert "routing_gradients" in kernel_calls


def test_sizes_that_disagree_never_reach_the_kernel(kernel_calls):
    layer, poses = CapsuleLinear(7, 4, 3, 5), torch.randn(2, 7, 4)
    for shape in [(7, 3, 4, 5), (9, 3, 5, 4)]:
        layer.weight = torch.nn.Parameter(torch.randn(shape))
        with pytest.raises(capskit.CapskitError, match=re.escape(f"got {shape}")):
            layer(poses)
    assert not kernel_calls
    for squash in (lambda sums: sums[:1], torch.Tensor.double):
        with pytest.raises(capskit.CapskitError, match="query"):
            CapsuleLinear(7, 4, 3, 5, routing=DynamicRouting(squash=squash))(poses)


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (37, 3, 5, 7), (128, 10, 16, 8)], ids=str)
def test_one_example_is_routed_in_one_call(sizes, iterations, instruction_set, kernel_calls):
    poses, weight = torch.randn(1, sizes[0], sizes[3]), 0.2 * torch.randn(sizes)
    with torch.no_grad():
        ours = whole.route(poses, weight, iterations)[0]
    assert_near(ours, reference.route(poses.double(), weight.double(), iterations)[0])
    assert kernel_calls == ["routing_one_example", "squash"]


@pytest.mark.parametrize("iterations", [1, 2, 4])
@pytest.mark.parametrize(("batch", "dim"), [(19, 5), (33, 50)])  # the second keeps its factors
def test_the_papers_routing_as_one_node(batch, dim, iterations, instruction_set, kernel_calls):
    inputs = {"poses": torch.randn(batch, 37, 7), "weight": torch.randn(37, 3, dim, 7) / dim}
    poses, weight = (each.requires_grad_() for each in inputs.values())

    def both(route, *tensors):
        parents, lengths = route(*tensors, iterations)
        return torch.cat([parents, lengths[..., None]], 2)

    ours = value_and_gradients(lambda: both(whole.route, poses, weight), inputs)
    wide = value_and_gradients(
        lambda: both(reference.route, poses.double(), weight.double()), inputs
    )
    assert_all_near(ours, wide)
    assert kernel_calls == ["routing", "routing_gradients"]
