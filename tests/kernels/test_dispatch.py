"""Which path runs, and that the kernels behave as PyTorch's own operators do."""

import contextlib
import copy
import threading

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients
from torch.autograd import forward_ad
from torch.library import opcheck
from torch.utils.checkpoint import checkpoint

import capskit
from capskit.core.window import Window
from capskit.kernels import dispatch
from capskit.kernels.clustering import fused as clustering
from capskit.kernels.clustering.reference import Options
from capskit.kernels.convolution import tiled as convolution
from capskit.kernels.dynamic_routing import fused as routing
from capskit.kernels.gaussians import fused as gaussians
from capskit.nn import CapsuleLinear, PrimaryCapsules
from capskit.routing import DynamicRouting

KERNELS = {"routing_step", "routing_layer_gradients", "plane_products"}


class BothKernels(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.primary = PrimaryCapsules(64, 8, 8, 9, stride=2)
        self.classes = CapsuleLinear(288, 8, 3, 5, routing=DynamicRouting(**options))

    def forward(self, features):
        return self.classes(self.primary(features)).pose


@pytest.fixture
def features():
    return torch.randn(24, 64, 20, 20, requires_grad=True)


def results(function, network, features):
    inputs = {"features": features, **dict(network.named_parameters())}
    return value_and_gradients(lambda: function(features), inputs)


def test_opcheck():
    poses, weight = torch.randn(2, 7, 4), torch.randn(7, 3, 5, 4)
    query, ledger = torch.randn(2, 3, 5), torch.randn(3, 2, 2, 3, 5)
    images, filters = torch.randn(2, 3, 9, 8), torch.randn(4, 3, 5, 3)
    options = [2, 1], [1, 0], [2, 3]
    output, *planes = convolution.tiled_conv2d(images, filters, *options)

    def traced(*tensors):
        return [tensor.clone().requires_grad_() for tensor in tensors]

    slot = torch.zeros(2, 2, 3, 5, requires_grad=True)
    children = [torch.rand(s) for s in ((2, 6, 2, 4), (2, 6, 2), (4, 2, 3, 5, 4), (4, 3, 11))]
    code = clustering.encode(Options(Window((2, 3), (2, 2)), False, "distance"))
    for operator, arguments in [
        (clustering.forward, (*traced(*children), None, code)),
        (clustering.backward, ([*children, None], torch.rand(4, 3, 11), code)),
        (routing.open_ledger, (*traced(poses, weight), 3, [True, False, True])),
        (routing.step, (poses, weight, *traced(query), slot, True, True)),
        (routing.step, (poses, weight, None, slot, False, True)),
        (routing.query_gradient, (poses, weight, query, query * 2, False)),
        (routing.layer_gradients, (poses, weight, ledger, [True, False, True])),
        (convolution.tiled_conv2d, (*traced(images, filters), *options)),
        (
            convolution.tiled_conv2d_backward,
            (output, *planes, [9, 8], [5, 3], *options, [True] * 2),
        ),
    ]:
        assert set(opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("compiler", "options"),
    [("inductor", {}), ("aot_eager", {"gradients": "stopped", "bias": True})],
)
def test_compiled_graphs_keep_the_kernels(compiler, options, features, kernel_calls):
    torch.compiler.reset()
    network = BothKernels(**options)
    compiled = torch.compile(network, fullgraph=True, backend=compiler)
    batches = [features] if compiler == "inductor" else [features, features[:21], features[:22]]
    for batch in batches:
        expected = results(network, network, batch)
        kernel_calls.clear()
        assert_all_near(results(compiled, network, batch), expected, 1e-4)
        assert set(kernel_calls) >= KERNELS
        assert kernel_calls.count("routing_layer_gradients") == 1


def test_a_compiled_graph_follows_the_backend(kernel_calls):
    torch.compiler.reset()
    compiled = torch.compile(CapsuleLinear(7, 4, 3, 5), fullgraph=True, backend="aot_eager")
    poses = torch.randn(2, 7, 4)
    ours = compiled(poses).pose
    assert len(kernel_calls) == 3
    with capskit.backend("reference"):
        assert_near(compiled(poses).pose, ours)
    assert len(kernel_calls) == 3


def test_under_autocast_the_kernels_run_in_float32(features, kernel_calls):
    network = BothKernels()

    def mixed(features):
        with torch.autocast("cpu", torch.bfloat16):
            return network(features.bfloat16())

    ours = results(mixed, network, features)
    assert ours["output"].dtype == torch.float32
    assert set(kernel_calls) >= {"routing", "routing_gradients", "plane_products"}
    expected = results(lambda x: network(x.bfloat16().float()), network, features)
    assert_near(ours.pop("features"), expected.pop("features"), 2**-7)  # it is rounded to bfloat16
    assert_all_near(ours, expected)


def test_a_backward_pass_keeps_the_backend_of_its_forward_pass(features, kernel_calls):
    network = BothKernels()
    with capskit.backend("reference"):
        output = network(features)
    output.sum().backward()
    assert not kernel_calls
    output = network(features)
    with capskit.backend("reference"):
        output.sum().backward()
    assert "routing_gradients" in kernel_calls


def test_the_backend_belongs_to_one_thread_and_one_block():
    elsewhere = []
    thread = threading.Thread(target=lambda: elsewhere.append(dispatch.use_kernel(torch.ones(1))))
    with capskit.backend("reference"):
        thread.start()
        thread.join()
        assert not dispatch.use_kernel(torch.ones(1))
    assert elsewhere == [True]
    assert dispatch.use_kernel(torch.ones(1))
    with pytest.raises(capskit.CapskitError, match="no backend 'fast'"), capskit.backend("fast"):
        pass


@pytest.mark.parametrize("options", [{}, {"gradients": "stopped"}, {"bias": True}], ids=str)
def test_double_backward_equals_the_reference(options, features):
    network = BothKernels(**options)

    def penalised(features):
        output = network(features)
        (gradient,) = torch.autograd.grad(output.square().sum(), features, create_graph=True)
        return gradient.square().flatten(1).sum(1) + output.flatten(1).sum(1)

    ours = results(penalised, network, features)
    with capskit.backend("reference"):
        assert_all_near(ours, results(penalised, network, features), 1e-4)


def test_two_backward_passes_over_one_graph_agree():
    poses = torch.randn(2, 7, 4, requires_grad=True)
    total = CapsuleLinear(7, 4, 3, 5)(poses).activation.sum()
    first, second = (torch.autograd.grad(total, poses, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_no_kernel_covers_takes_the_reference(features, kernel_calls):
    network, features = BothKernels().requires_grad_(False), features.detach()
    tangent = torch.randn_like(features)
    wide = copy.deepcopy(network).double()
    ahead, behind = (wide(features.double() + step * tangent.double()) for step in (1e-5, -1e-5))
    output, slope = (ahead + behind) / 2, (ahead - behind) / 2e-5

    assert_near(torch.func.jvp(network, (features,), (tangent,))[1], slope, 1e-4)
    with forward_ad.dual_level():
        dual = network(forward_ad.make_dual(features, tangent))
        assert_near(forward_ad.unpack_dual(dual).tangent, slope, 1e-4)
    gradient = torch.func.grad(lambda x: network(x).sum())(features)
    assert_near((gradient * tangent).sum(), slope.sum(), 1e-3)
    assert_near(torch.func.vmap(network)(features[None])[0], output)
    assert_near(torch.export.export(network, (features,)).module()(features), output)
    assert network(features[:0]).shape == (0, 3, 5)
    assert network.to("meta")(features.to("meta")).shape == output.shape
    assert not kernel_calls


def test_an_instruction_set_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("CAPSKIT_ISA", "mmx")
    with pytest.raises(capskit.CapskitError, match=r"'mmx'.*baseline"):
        CapsuleLinear(7, 4, 3, 5)(torch.randn(2, 7, 4))


@pytest.mark.parametrize(
    ("options", "kernels"), [({}, ["routing_one_example", "squash"]), ({"leak": True}, [])], ids=str
)
def test_inference_on_one_example_has_a_path_of_its_own(options, kernels, kernel_calls):
    layer = CapsuleLinear(12, 8, 3, 5, routing=DynamicRouting(**options))
    poses, mask = torch.randn(2, 12, 8), torch.rand(2, 12) < 0.7
    with torch.no_grad():
        alone = layer(poses[:1], mask[:1]).pose
        assert kernel_calls == kernels
        assert_near(alone, layer(poses, mask).pose[:1])
    assert kernel_calls[len(kernels) :] == (["routing_step"] * 3 if options else ["routing"])


def test_opcheck_of_fitting_gaussians():
    sums, centre = torch.rand(3, 2, 9, requires_grad=True), torch.rand(3, 2, 4, requires_grad=True)
    opcheck(gaussians.forward, (sums, centre, 0.1))
    upstream = [each.detach() for each in gaussians.forward(sums, centre, 0.1)]
    opcheck(gaussians.backward, ([sums.detach(), centre.detach()], upstream, 0.1))


@pytest.mark.parametrize(("first", "later"), [("reference", "auto"), ("auto", "reference")])
def test_a_checkpointed_pass_is_repeated_on_its_own_backend(first, later, kernel_calls):
    layer, x = CapsuleLinear(6, 4, 3, 4), torch.randn(5, 6, 4, requires_grad=True)
    with capskit.backend(first):
        [expected] = torch.autograd.grad(layer(x).pose.sum(), x)
        pose = checkpoint(lambda poses: layer(poses).pose, x, use_reentrant=False)
    kernel_calls.clear()
    with capskit.backend(later) if later == "reference" else contextlib.nullcontext():
        pose.sum().backward()
    torch.testing.assert_close(x.grad, expected)
    assert bool(kernel_calls) == (first == "auto")


@pytest.mark.parametrize("batch", [1, 16])
def test_gradients_without_memory_take_the_reference(batch):
    """Those that vmap has batched, and those that autograd knows to be zero."""
    model = capskit.create_model("compact", input_shape=(1, 16, 16), num_classes=2)
    images = torch.rand(batch, 1, 16, 16)

    def scores(images):
        return model(images).scores.sum(0)

    jacobian = torch.autograd.functional.jacobian
    assert_near(jacobian(scores, images, vectorize=True), jacobian(scores, images), 1e-3)
    model(images).pose.sgn().sum().backward()
    assert not model.stem[0].weight.grad.any()


def test_global_hooks_see_every_layer_of_a_stem():
    model = capskit.create_model("compact", input_shape=(1, 16, 16), num_classes=2).eval()
    seen = []
    hook = torch.nn.modules.module.register_module_forward_hook(lambda it, *_: seen.append(it))
    with hook, torch.no_grad():
        model(torch.rand(1, 1, 16, 16))
    assert set(model.stem) <= set(seen)
