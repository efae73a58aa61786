import pytest
import torch
import torch.nn.functional as F

import capskit
from capskit.data.datasets.builtin import digits
from capskit.nn import spread_loss
from capskit.routing import EMRouting


def create(name="matrix-small", shape=(1, 28, 28), classes=10, **options):
    return capskit.create_model(name, input_shape=shape, num_classes=classes, **options)


@pytest.mark.parametrize(("name", "paper"), [("matrix", 316_650), ("matrix-small", 68_618)])
@pytest.mark.parametrize("side", [28, 32])
def test_the_papers_grids_and_sizes(name, paper, side):
    model = create(name, (2, side, side), 5)
    capsules = model.primary(model.stem(torch.rand(1, 2, side, side)))
    grids = [capsules.pose.shape[1:3]]
    for layer in model.hidden:
        grids.append((capsules := layer(capsules)).pose.shape[1:3])
    assert grids == [(14, 14), (6, 6), (4, 4)]
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(paper, rel=0.01)


@pytest.mark.parametrize("batch_norm", [True, False])
@pytest.mark.parametrize(("name", "side"), [("matrix", 28), ("matrix", 40), ("matrix-small", 64)])
def test_class_activations_start_unsaturated_and_differ_between_images(name, side, batch_norm):
    images, labels = digits()["train"].batch(slice(4))
    model = create(name, (1, side, side), batch_norm=batch_norm)
    out = model(F.interpolate(images, side, mode="bilinear"), target=labels)
    assert 0.01 < out.scores.min() < out.scores.max() < 0.99
    assert out.scores.std(0).min() > 0
    out.loss.backward()
    assert model.stem[0].weight.grad.abs().max() > 1e-6


def test_the_margin_rises_over_half_of_any_run_and_routings_hear_of_it():
    model, images, labels = create(annealing="training"), torch.rand(2, 1, 28, 28), torch.arange(2)
    for progress, margin in [(0, 0.2), (0.25, 0.55), (0.5, 0.9), (0.75, 0.9)]:
        model.set_progress(progress)
        out = model(images, target=labels)
        torch.testing.assert_close(out.loss, spread_loss(out.scores, labels, margin=margin))
        assert model.hidden[0].router.progress == progress


def test_it_learns_real_digits():
    settings = {"channels": 32, "primary_types": 4, "conv_types": "8,8", "shift": 0}
    assert capskit.train("digits", model="matrix-small", epochs=1, set=settings)["accuracy"] > 0.7


def test_one_batch_is_fitted_far_below_the_loss_of_equal_activations():
    images, labels = digits()["train"].batch(slice(10))
    model = create(shape=(1, 8, 8), channels=16, primary_types=2, conv_types="4")
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        (loss := model(images, target=labels).loss).backward()
        optimiser.step()
    assert loss < 0.1 * 9 * 0.2**2


def test_the_full_models_first_layer_shares_out_each_covered_child_once():
    layer = create("matrix").hidden[0]
    couplings = layer(torch.randn(1, 14, 14, 32, 16), couplings=True)[1]
    assert couplings.flatten(1).sum(1).tolist() == pytest.approx([5408] * 3, abs=0.05)


def test_the_printed_algorithm_has_a_name_and_what_cannot_learn_raises():
    assert create(routing="em-printed", iterations=2).config.routing == EMRouting.as_printed(2)
    with pytest.raises(capskit.CapskitError, match="same proportion"):
        create(activation="proportion", iterations=1)


def test_a_training_batch_of_one_and_half_precision():
    model, images = create(), torch.rand(1, 1, 28, 28)
    model(images, target=torch.tensor([3])).loss.backward()
    assert model.stem[0].weight.grad.any()
    scores = model.eval()(images).scores
    half = model.bfloat16()(images.bfloat16()).scores
    torch.testing.assert_close(half, scores.bfloat16(), rtol=0, atol=0.05)
