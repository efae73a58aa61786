"""Windows, matrices and coordinates, and every combination of wiring, transform and routing."""

import pytest
import torch
import torch.nn.functional as F
from samples import assert_all_near, assert_near, value_and_gradients
from torch.testing import assert_close

import capskit
from capskit import CapskitError, Capsules
from capskit.nn import (
    CapsuleConv1d,
    CapsuleConv2d,
    CapsuleConv3d,
    CapsuleConvTranspose2d,
    CapsuleLinear,
    PrimaryMatrixCapsules,
    spread_loss,
)
from capskit.routing import (
    DynamicRouting,
    EMRouting,
    InvertedAttentionRouting,
    KMeansRouting,
    SinkhornRouting,
    UniformRouting,
    VariationalRouting,
)

# Each takes a grid of 2 types of 16 to 3 parent types.
WIRINGS = {
    "pairs": lambda **options: CapsuleLinear(24, 16, 3, 16, **options),
    "shared": lambda **options: CapsuleLinear(None, 16, 3, 16, **options),
    "grid": lambda **options: CapsuleLinear(None, 16, 3, 16, types=2, coordinates=True, **options),
    "window": lambda **options: CapsuleConv2d(2, 16, 3, 16, 3, (1, 2), 1, **options),
    "1-D": lambda **options: CapsuleConv1d(2, 16, 3, 16, 4, 1, "same", 2, **options),
    "3-D": lambda **options: CapsuleConv3d(2, 16, 3, 16, 2, 1, (0, 1, 0), (1, 2, 1), **options),
    "transposed": lambda **options: CapsuleConvTranspose2d(2, 16, 3, 16, 3, (1, 2), 1, **options),
}
GRIDS = dict.fromkeys(WIRINGS, (3, 4)) | {"1-D": (12,), "3-D": (2, 3, 2)}
ROUTINGS = {
    "dynamic": DynamicRouting(),
    "dynamic options": DynamicRouting(leak=True, gradients="stopped", reduce="mean", bias=True),
    "dynamic temperature": DynamicRouting(temperature="auto"),
    "dynamic cosine": DynamicRouting(temperature="auto", agreement="cosine"),
    "uniform": UniformRouting(),
    "inverted attention": InvertedAttentionRouting(),
    "variational": VariationalRouting(),
    "sinkhorn": SinkhornRouting(),
    "em": EMRouting(),
    "em fixed": EMRouting(variance="fixed", activation="entropy", weigh_children=False),
    "em full": EMRouting(variance="full"),
    "em proportion": EMRouting(activation="proportion"),
    "k-means": KMeansRouting(),
    "k-means cosine": KMeansRouting(metric="cosine"),
}
UNFUSED = {"em full", "k-means"}
BY_DOT_PRODUCTS = {
    "dynamic",
    "dynamic options",
    "dynamic temperature",
    "uniform",
    "inverted attention",
}


def every_combination(test):
    for name, values in [
        ("wiring", WIRINGS),
        ("transform", ["linear", "matrix"]),
        ("routing", ROUTINGS),
    ]:
        test = pytest.mark.parametrize(name, values)(test)
    return test


def both_outputs(out):
    return torch.cat([out.pose, out.activation[..., None]], -1)


@every_combination
def test_backends_agree_and_neither_batch_nor_padding_counts(
    wiring, transform, routing, kernel_calls
):
    layer = WIRINGS[wiring](transform=transform, routing=ROUTINGS[routing]).eval()
    mask = torch.rand(3, *GRIDS[wiring], 2) < 0.8
    poses = (torch.randn(*mask.shape, 16) / 2).where(mask[..., None], torch.nan).requires_grad_()
    active = torch.rand(mask.shape).where(mask, torch.nan).requires_grad_()

    def run(rows=slice(None)):
        return both_outputs(layer(Capsules(poses[rows], active[rows], mask[rows])))

    inputs = {"poses": poses, **dict(layer.named_parameters())}
    if routing in ("em", "em full", "em proportion", "k-means", "variational", "sinkhorn"):
        inputs["active"] = active
    ours = value_and_gradients(run, inputs)
    expected = {"clustering_step"}
    if routing in UNFUSED:
        expected = set()
    elif routing == "em":
        expected = {"em"}
    elif routing in BY_DOT_PRODUCTS and transform == "linear":
        pairs = "routing" if getattr(layer.router, "is_the_papers", False) else "routing_step"
        expected = {"pairs": {pairs}, "shared": set()}.get(wiring, expected)
    assert {name for name in kernel_calls if name.endswith(("step", "em", "routing"))} == expected
    assert_near(run(slice(1, 2)), ours["output"][1:2])
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(run, inputs), 2e-4)


# Learning is slow to test, so here the transforms take turns. Any two choices still meet.
@pytest.mark.parametrize(
    ("wiring", "transform", "routing"),
    [
        (wiring, ("linear", "matrix")[(row + column) % 2], routing)
        for row, wiring in enumerate(WIRINGS)
        for column, routing in enumerate(ROUTINGS)
    ],
)
def test_it_learns_a_toy_task(wiring, transform, routing):
    layer = WIRINGS[wiring](transform=transform, routing=ROUTINGS[routing])
    prototypes, optimiser = torch.randn(3, 1, 2, 16), torch.optim.Adam(layer.parameters(), 0.05)
    labels = torch.arange(24) % 3
    # A routing that squashes expects children as short as its own parents.
    size = 0.1 if routing.startswith(("dynamic", "uniform", "sinkhorn", "k-means cosine")) else 0.5

    def scores():
        poses = (prototypes[labels] + 0.2 * torch.randn(24, 12, 2, 16)) * size
        return layer(poses.unflatten(1, GRIDS[wiring])).activation.reshape(24, -1, 3).mean(1)

    for step in range(150):
        optimiser.zero_grad()
        spread_loss(found := scores(), labels, margin=0.5).backward()
        if step >= 39 and (found.argmax(1) == labels).all():
            break
        optimiser.step()
    assert (scores().argmax(1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("wiring", WIRINGS)
def test_what_cannot_work_says_why(wiring):
    with pytest.raises(CapskitError, match="would stay identical"):
        WIRINGS[wiring](transform="none")
    with pytest.raises(CapskitError, match=r"got \(2, 3, 4, 2, 8\)"):
        WIRINGS[wiring]()(torch.zeros(2, 3, 4, 2, 8))


def test_bad_arguments():
    for make, message in [
        (lambda: CapsuleLinear(7, 8, 3, 16, transform="matrix"), "must be 16, got 8 and 16"),
        (lambda: CapsuleLinear(7, 8, 3, 16, types=2), "needs in_capsules=None"),
        (lambda: CapsuleLinear(None, 8, 3, 16, coordinates=True), "needs types"),
        (lambda: CapsuleConv2d(2, 4, 3, 4, 3, padding="full"), "padding must be"),
        (lambda: CapsuleConv2d(2, 4, 3, 4, 3, 2, padding="same"), "needs stride 1"),
        (lambda: CapsuleConv3d(2, 4, 3, 4, (3, 3)), "depth, height, width"),
        (lambda: CapsuleConv1d(2, 4, 3, 4, 3, dilation=2)(torch.zeros(1, 4, 2, 4)), "at least 5"),
        (lambda: CapsuleConv2d(2, 4, 3, 4, 3)(torch.zeros(1, 2, 5, 2, 4)), "at least 3x3"),
    ]:
        with pytest.raises(CapskitError, match=message):
            make()


@pytest.mark.parametrize("routing", ["dynamic", "em", "k-means"])
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 0), (2, 1)])
def test_a_child_is_shared_out_over_every_window_that_sees_it(routing, stride, padding):
    layer = CapsuleConv2d(2, 4, 3, 5, 3, stride, padding, routing=ROUTINGS[routing])
    couplings = layer(torch.randn(1, 6, 7, 2, 4), couplings=True)[1][:, 0]
    by_slot = couplings.sum(-1).unflatten(-1, (9, 2)).permute(0, 4, 3, 1, 2)
    totals = F.fold(by_slot.flatten(1, 2).flatten(2), (6, 7), 3, stride=stride, padding=padding)
    expected = torch.ones(3, 2, 6, 7)
    expected[:, :, 5] = (stride, padding) != (2, 0)  # then no window reaches the last row
    assert_close(totals, expected)
    assert couplings.sum().item() == pytest.approx(expected.sum().item())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("kind", "convolve", "grid", "window"),
    [
        (CapsuleConv1d, F.conv1d, (9,), (3, 2, 1, 2)),
        (CapsuleConv1d, F.conv1d, (9,), (4, 1, "same", 1)),
        (CapsuleConv2d, F.conv2d, (5, 6), ((2, 3), 1, "same", (3, 2))),
        (CapsuleConv2d, F.conv2d, (5, 6), (2, 2, "valid", 2)),
        (CapsuleConv3d, F.conv3d, (4, 5, 3), ((2, 3, 1), (1, 2, 2), (1, 0, 1), (2, 1, 1))),
        (CapsuleConvTranspose2d, F.conv_transpose2d, (3, 4), (4, 2, 1, 1)),
        (CapsuleConvTranspose2d, F.conv_transpose2d, (3, 4), ((2, 3), (3, 1), (0, 1), (1, 2))),
    ],
)
def test_votes_are_wired_as_in_the_convolutions_of_pytorch(kind, convolve, grid, window):
    layer, poses = kind(2, 4, 3, 5, *window).double(), torch.randn(2, *grid, 2, 4).double()
    children = Capsules(poses, torch.ones_like(poses[..., 0]))
    sums = layer.arrange(layer.wire(children, layer.weight, None).dense().sum(1), children)

    filters = torch.einsum("...ijed->jeid...", layer.weight).reshape(15, 8, *layer.kernel_size)
    filters = filters.transpose(0, 1) if kind.transposed else filters
    options = dict(zip(("stride", "padding", "dilation"), window[1:], strict=True))
    expected = convolve(poses.flatten(-2).movedim(-1, 1), filters, **options)
    assert_close(sums.flatten(-2).movedim(-1, 1), expected)


@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (3, 2), (2, 3), (3, 1)])
def test_a_transposed_layer_multiplies_its_grid_and_shares_out_each_child(kernel, stride):
    layer = CapsuleConvTranspose2d(2, 4, 3, 5, kernel, stride, "same")
    out, couplings = layer(torch.randn(1, 3, 4, 2, 4), couplings=True)
    assert out.pose.shape == (1, 3 * stride, 4 * stride, 3, 5)
    assert couplings[-1].sum().item() == pytest.approx(3 * 4 * 2)


def test_a_window_of_masked_children_is_masked():
    mask = (torch.arange(5) < 2).view(1, 1, 5, 1)
    out = CapsuleConv2d(1, 4, 2, 4, (1, 2))(torch.randn(1, 1, 5, 1, 4), mask)
    assert out.mask[0, 0].tolist() == [[True] * 2] * 2 + [[False] * 2] * 2


def test_the_weight_is_on_the_right_of_the_pose():
    layer = CapsuleConv2d(
        2, 16, 3, 16, (2, 3), routing=EMRouting(1, batch_norm=False), transform="matrix"
    )
    poses, viewpoint = torch.randn(1, 3, 5, 2, 4, 4), torch.randn(4, 4)
    before, after = (
        layer(p.flatten(4)).pose.unflatten(4, (4, 4)) for p in (poses, viewpoint @ poses)
    )
    assert_near(after, viewpoint @ before)


@pytest.mark.parametrize(("transform", "entries"), [("matrix", [3, 7]), ("linear", [0, 1])])
@pytest.mark.parametrize("grid", [(2, 5), (4, 4)])
def test_coordinates_trace_any_grid(grid, transform, entries):
    layer = WIRINGS["grid"](transform=transform, routing=EMRouting(batch_norm=False))
    active = torch.zeros(1, *grid, 2)
    active[0, 1, 3] = 1
    expected = torch.zeros(1, 3, 16)
    expected[..., entries] = torch.tensor([1.5 / grid[0], 3.5 / grid[1]])
    assert_close(layer(Capsules(torch.zeros(1, *grid, 2, 16), active)).pose, expected)


def test_primary_matrix_capsules_have_a_free_pose_and_an_activation_of_their_own():
    layer, features = PrimaryMatrixCapsules(6, 2), torch.randn(1, 6, 4, 5)
    out, channels = layer(features), layer.conv(features)[0, :, 2, 3]
    assert_close(out.pose[0, 2, 3, 1], channels[17:33])
    assert_close(out.activation[0, 2, 3, 1], channels[33].sigmoid())


@pytest.mark.parametrize(
    ("activations", "target", "expected"),
    [
        ([0.5] * 10, 3, 0.36),
        ([0.75, 0.5, 0.25], 0, 0),
        ([0.5, 0.6, 0.4], 0, 0.1),
        ([0.5, 0.6, 0.4], [1, 1, 0], 0.01),
    ],
)
def test_spread_loss_by_hand(activations, target, expected):
    loss = spread_loss(torch.tensor([activations]), torch.tensor([target]), margin=0.2)
    assert loss.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_windows_compile_and_differentiate_twice(kernel_calls):
    torch.compiler.reset()
    layer = WIRINGS["window"](transform="matrix", routing=EMRouting())
    inputs = {
        "poses": (poses := torch.randn(2, 3, 4, 2, 16, requires_grad=True)),
        "weight": layer.weight,
    }
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")

    def slope():
        return torch.autograd.grad(layer(poses).activation.sum(), poses, create_graph=True)[0]

    ours = value_and_gradients(lambda: compiled(poses).pose, inputs)
    assert "clustering_gradients" in kernel_calls
    second = value_and_gradients(slope, inputs)
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(lambda: layer(poses).pose, inputs), 1e-4)
        assert_all_near(second, value_and_gradients(slope, inputs), 1e-3)
