import pytest
import torch
from torch.testing import assert_close

import capskit
from capskit import CapskitError
from capskit.nn import CapsuleLinear
from capskit.routing import InterestRouting

VARIANTS = [{}, {"strides": "2,2"}, {"head": "dense"}, {"preset": "classic"}, {"routing": "em"}]
VARIANTS += [{"head": "pooled"}, {"routing": "attention"}]


def create(shape, **options):
    sizes = {"channels": 8, "embedding": 8, "dropout": 0, "word_dropout": 0}
    return capskit.create_model(
        "sequence", input_shape=shape, num_classes=3, num_words=20, **sizes, **options
    )


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("text", [True, False])
@pytest.mark.parametrize("training", [True, False])
def test_padding_reaches_no_layer(options, text, training):
    model = create((5,) if text else (5, 4), **options).train(training)
    x = torch.randint(1, 20, (3, 20)) if text else torch.randn(3, 20, 4)
    mask, target = (torch.arange(20) < 5).expand(3, -1), torch.arange(3)
    marked = x.clone()
    marked[:, 5:] = 0 if text else torch.nan
    outputs = [model(x[:, :5], target), model(x, target, mask=mask), model(marked, target)]
    gradients = [torch.autograd.grad(each.loss, [*model.parameters()]) for each in outputs]
    for output, gradient in zip(outputs[1:], gradients[1:], strict=True):
        assert_close(output.scores, outputs[0].scores, atol=1e-5, rtol=0)
        assert_close(gradient, gradients[0], atol=1e-4, rtol=1e-3)
    if not training:
        assert_close(model(marked[1:2]).scores, outputs[0].scores[1:2], atol=1e-5, rtol=0)
    assert model(x[:1], target[:1], mask=~mask[:1] & mask[:1]).loss.isfinite()


def test_the_classic_layer():
    model = create((30, 52), preset="classic").eval()
    assert model.capsules.weight.shape == (10, 52, 52)
    assert model.head[1].weight.shape == (220, 520)
    x = torch.randn(2, 7, 52)
    votes = torch.einsum("jed,bid->bije", model.capsules.weight, x)
    logits = torch.zeros(2, 7, 10)
    for _ in range(3):
        sums = torch.einsum("bij,bije->bje", logits.softmax(2), votes)
        pose = sums / sums.norm(dim=2, keepdim=True)
        logits = torch.einsum("bije,bje->bij", votes, pose)
    assert_close(model(x).pose, pose, atol=1e-4, rtol=0)
    assert_close(model(x).scores.sum(1), torch.ones(2))


def test_long_signals_are_halved_and_wrong_inputs_named():
    model = create((1000, 2))
    assert model.config.strides == (2, 2, 2, 1)
    with pytest.raises(CapskitError, match=r"floats \(batch, steps, 2\)"):
        model(torch.rand(1, 2, 9))
    with pytest.raises(CapskitError, match="num_words"):
        capskit.create_model("sequence", input_shape=(9,), num_classes=2)


@pytest.mark.parametrize(("transform", "weights"), [("single", [(6, 6)]), ("none", [])])
def test_interests_differ_and_ignore_order_length_and_earlier_calls(transform, weights):
    layer = CapsuleLinear(None, 6, 3, 6, routing=InterestRouting(), transform=transform)
    assert [each.shape for each in layer.parameters()] == weights
    clicks = torch.randn(2, 5, 6)
    first = layer(clicks).pose
    assert torch.pdist(first[0]).min() > 0.05
    layer(torch.randn(4, 9, 6))
    padded = torch.cat([clicks.flip(1), torch.full((2, 3, 6), torch.nan)], 1)
    assert_close(layer(padded, mask=~padded[..., 0].isnan()).pose, first)

    votes, logits = clicks @ layer.weight.T, clicks @ layer.weight.T @ layer.router.query.T
    for _ in range(3):
        pose = capskit.nn.squash(logits.softmax(2).mT @ votes)
        logits = logits + votes @ pose.mT
    assert_close(first, pose)
    with pytest.raises(CapskitError, match="InterestRouting"):
        CapsuleLinear(None, 6, 3, 6, transform=transform)


@pytest.mark.parametrize("name", ["compact", "cnn"])
@pytest.mark.parametrize("shape", [(2, 3), (12, 500), (1, 5, 20, 9)])
def test_the_compact_stem_has_one_to_three_axes(name, shape):
    model = capskit.create_model(name, input_shape=shape, num_classes=3)
    out = model(torch.rand(2, *shape), target=torch.tensor([0, 2]))
    out.loss.backward()
    assert out.scores.shape == (2, 3)
    assert all(each.grad.isfinite().all() for each in model.parameters())
