import pytest
import torch
import torch.nn.functional as F
from samples import assert_all_near
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import capskit
from capskit import CapskitError
from capskit.data.datasets.builtin import digits
from capskit.models import registry
from capskit.nn import margin_loss
from capskit.routing import DynamicRouting, UniformRouting

IMAGE_MODELS = [
    name for name, kind in registry.MODELS.items() if "image" in kind.takes and name != "pretrained"
]


def create(name, shape=(1, 28, 28), classes=10, **options):
    return capskit.create_model(name, input_shape=shape, num_classes=classes, **options)


@pytest.fixture(scope="module")
def real_digits():
    return digits()["train"].batch(slice(32))


@pytest.mark.parametrize(
    ("side", "options", "count"),
    [
        (28, {}, 8_215_568),
        (28, {"decoder": False}, 6_804_224),
        (28, {"bias": True}, 8_215_728),
        (36, {}, 11_361_808),
        (40, {}, 13_475_648),
    ],
)
def test_capsnet_has_the_papers_parameters(side, options, count):
    model = create("capsnet", (1, side, side), **options)
    assert sum(p.numel() for p in model.parameters()) == count


@pytest.mark.parametrize("name", IMAGE_MODELS)
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 33, 19), (2, 17, 17), (1, 3, 5), (3, 70, 66)])
def test_any_image_size_trains(name, shape):
    narrow = {"capsnet": {"channels": 8, "primary_types": 2}, "paper-cnn": {"channels": 4}}
    model = create(name, shape, 3, **narrow.get(name, {}))
    out = model(torch.rand(2, *shape), target=torch.tensor([0, 2]))
    assert out.scores.shape == (2, 16 if name == "parts" else 3)
    assert ((out.scores >= 0) & (out.scores <= 1)).all()
    assert all(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(out))
    out.loss.backward()
    # Under whole claims, the presence and spread of a single vote have no say.
    used = [p for key, p in model.named_parameters() if "each_vote" not in key]
    assert all(p.grad.isfinite().all() and p.grad.any() for p in used)


@pytest.mark.parametrize("name", ["capsnet", "compact"])
@pytest.mark.parametrize(("side", "classes"), [(20, 2), (28, 10), (40, 10), (28, 100)])
def test_class_capsules_start_neither_dead_nor_saturated(name, side, classes, real_digits):
    images = F.interpolate(real_digits.x[:8], side, mode="bilinear")
    scores = create(name, (1, side, side), classes)(images).scores
    assert scores.mean() > 0.01
    assert scores.max() < 0.7


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_scores_depend_on_neither_the_batch_nor_the_target(name, real_digits):
    model, (images, labels) = create(name, (1, 8, 8)).eval(), real_digits
    order = torch.randperm(32)
    with torch.no_grad():
        scores = model(images).scores
        assert_close(model(images[:1]).scores, scores[:1], rtol=0, atol=1e-5)
        assert_close(model(images[order]).scores, scores[order], rtol=0, atol=1e-5)
        for target in (labels, (labels + 1) % 10, F.one_hot(labels, 10)):
            assert torch.equal(model(images, target=target).scores, scores)


def test_the_loss_is_the_papers(real_digits):
    model, (images, labels) = create("compact", (1, 8, 8)).eval(), real_digits
    out, unlabelled = model(images, target=labels), model(images)
    assert_close(out.scores, out.pose.norm(dim=-1))
    error = (out.reconstruction - images).square().sum() / 32
    assert_close(out.loss, margin_loss(out.scores, labels) + 0.0005 * error)
    assert_close(out.reconstruction, model.decoder(out.pose, labels))
    assert_close(unlabelled.reconstruction, model.decoder(out.pose, out.scores.argmax(1)))
    assert unlabelled.loss is None


def test_capsnet_runs_on_both_kernels_and_matches_the_reference(kernel_calls):
    model, images, labels = create("capsnet"), torch.rand(16, 1, 28, 28), torch.randint(10, (16,))
    names, parameters = zip(*model.named_parameters(), strict=True)

    def gradients():
        found = torch.autograd.grad(model(images, target=labels).loss, parameters)
        return dict(zip(names, found, strict=True))

    ours = gradients()
    assert {"plane_products", "routing_gradients"} <= set(kernel_calls)
    with capskit.backend("reference"):
        assert_all_near(ours, gradients(), 1e-4)


def test_options_reach_the_routing():
    def routing(**options):
        return create("compact", **options).class_capsules.routing

    assert routing(iterations=2, leak=True) == DynamicRouting(2, leak=True)
    assert routing(routing="uniform", bias=True) == UniformRouting(bias=True)
    assert routing(routing=DynamicRouting(5), squash=torch.tanh) == DynamicRouting(
        5, squash=torch.tanh
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "capsnt"}, "Did you mean 'capsnet'"),
        ({"name": "compact", "iteration": 2}, "Did you mean 'iterations'"),
        ({"name": "cnn", "iterations": 2}, "no cnn setting 'iterations'"),
        ({"name": "capsnet", "shape": (28, 28)}, r"\(channels, height, width\)"),
        ({"name": "compact", "classes": 0}, "num_classes"),
        ({"name": "compact", "channels": (8, 8)}, "one entry per layer"),
        ({"name": "capsnet", "class_dim": -1}, "class_dim"),
    ],
)
def test_bad_options(arguments, message):
    with pytest.raises(CapskitError, match=message):
        create(**arguments)


@pytest.mark.parametrize("images", [torch.zeros(2, 28, 28), torch.zeros(2, 1, 28, 28).byte()])
def test_bad_images(images):
    with pytest.raises(CapskitError, match=r"Expected images \(batch, 1, 28, 28\).*got \(2, "):
        create("compact")(images)


def test_only_capsnets_primary_filters_get_the_lower_rate():
    model = create("capsnet", channels=4, primary_rate=0.1)
    optimiser = model.stages(model.recipe)[0].optimiser()
    rates = {p: group["lr"] for group in optimiser.param_groups for p in group["params"]}
    assert rates.pop(model.primary.conv.weight) == pytest.approx(0.1 * model.recipe.lr)
    assert list(rates.values()) == [model.recipe.lr] * (len(list(model.parameters())) - 1)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", sorted(set(registry.MODELS) - {"pretrained", "pretrained-text"}))
def test_an_empty_batch_gives_empty_scores(name, training, either_backend):
    shape = {"sequence": (9, 2), "table": (1, 5), "constellation": (11, 3)}.get(name, (1, 18, 18))
    model = capskit.create_model(name, input_shape=shape, num_classes=2 if name == "segcaps" else 3)
    output = model.train(training)(torch.zeros(0, *shape))
    assert output.scores.shape == (
        0,
        len(model.score_names),
        *shape[1:] * (model.learns == "masks"),
    )
    assert len(model.eval().explain(torch.zeros(0, *shape)).scores) == 0
    assert all(each.isfinite().all() for each in model.state_dict().values())
