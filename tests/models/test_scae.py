import dataclasses

import pytest
import torch
from samples import TINY_SCAE, assert_all_near

import capskit
from capskit.core import settings
from capskit.models import configs
from capskit.models.autoencoders.scae_settings import PAPER

TINY_MODEL = {key: value for key, value in TINY_SCAE.items() if key != "batch_size"}


def create(shape=(1, 28, 28), **options):
    return capskit.create_model("scae", input_shape=shape, **options)


@pytest.fixture(scope="module")
def paper():
    return create(preset="paper")


def test_the_papers_sizes(paper):
    def size(module):
        return sum(p.numel() for p in module.parameters())

    assert size(paper.parts.encoder) == pytest.approx(0.57e6, rel=0.01)
    assert size(paper.object_decoder) == pytest.approx(2.67e6, rel=0.01)
    assert paper.parts.encoder.position.shape == (25, 128)
    assert PAPER.keys() <= {*configs.describe(paper.config), *settings.flatten(paper.recipe)}
    assert len(create(preset="paper", parts=3).parts.alpha) == 3


def test_the_object_terms_reach_the_encoder_through_special_features_alone(paper):
    raw = []
    hook = paper.parts.encoder.register_forward_hook(lambda *call: raw.append(call[2]))
    loss = paper.object_loss(*paper.claim(paper.parts(paper.canvas(torch.rand(4, 1, 28, 28)))))
    hook.remove()
    parts = paper.parts
    asked = [raw[0], parts.encoder.stem[0].weight, parts.template_logits, parts.colour[0].weight]
    outputs, stem, templates, colour = torch.autograd.grad(loss, asked, allow_unused=True)
    assert not outputs[..., :7].any()
    assert outputs[..., 7:].any()
    assert stem.any()
    assert templates is colour is None


def test_noise_and_shifts_are_for_training_only(paper):
    images = torch.ones(200, 1, 28, 28)
    canvas = paper.train().canvas(images)[:, 0]
    for axis in (1, 2):
        assert canvas.amax(axis).argmax(1).unique().tolist() == list(range(13))
    assert not torch.equal(*(paper.parts(canvas[:1, None]).presence for _ in range(2)))
    codes = torch.randn(1, 32, 256)
    assert not torch.equal(*(paper.object_decoder(codes).log_presence for _ in range(2)))
    assert torch.equal(*(paper.eval()(images[:1]).features for _ in range(2)))
    assert paper.canvas(images)[0, 0, 6:34, 6:34].all()


def test_the_papers_rmsprop_first_moves_a_weight_by_its_rate(paper):
    weight = torch.zeros(1, requires_grad=True)
    optimiser = settings.override(paper.recipe, PAPER).optimiser_for([weight])
    for expected in (1, 2.9):
        weight.grad = torch.ones(1)
        optimiser.step()
        assert weight.item() == pytest.approx(-3e-5 * expected, rel=1e-4)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("raw", [50, -50])
@pytest.mark.parametrize("precision", [None, torch.bfloat16, torch.float16])
def test_extreme_poses_and_presences_stay_finite(preset, raw, precision, either_backend):
    model = create(**TINY_MODEL, preset=preset)
    model.parts.encoder.values.bias.data[:, :7] = raw
    model.object_decoder.whole.bias.data.fill_(raw)
    with torch.autocast("cpu", precision, enabled=precision is not None):
        loss = model(torch.zeros(2, 1, 28, 28)).loss
    (loss / 1024).backward()  # as a gradient scaler would find
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper"},
        {"target": "sobel", "refinements": 2, "object_encoder": "transformer"},
    ],
)
def test_colour_images_on_both_backends(options, kernel_calls):
    model, images = create((3, 17, 23), **TINY_MODEL, **options).eval(), torch.rand(3, 3, 17, 23)

    def gradients():
        model.zero_grad()
        model(images).loss.backward()
        return {
            "all": torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        }

    ours = gradients()
    with capskit.backend("reference"):
        assert_all_near(ours, gradients(), 1e-3)
    assert kernel_calls == ["render", "render_gradients"]


def test_clusters_come_from_the_posterior_mass():
    model, images = (
        create(**TINY_MODEL, num_classes=3, graph_share=0).eval(),
        torch.rand(20, 1, 28, 28),
    )
    model.finish([(images, None)])
    out, (_, claims, _) = model(images), model.claim(model.parts(images))
    torch.testing.assert_close(
        out.features, (claims.shares * out.parts.activation[:, None]).mean(2)
    )
    assert torch.equal(
        out.scores.argmax(1), torch.cdist(out.features, model.centroids.centres).argmin(1)
    )


def test_the_stages_and_their_shares():
    model = create(**TINY_MODEL, part_share=0.5, object_share=0.2)
    stages = model.stages(model.recipe)
    assert [stage.share for stage in stages] == pytest.approx([0.5, 0.2, 0.15, 0.15])
    trained = [{p for group in s.optimiser().param_groups for p in group["params"]} for s in stages]
    assert trained[0] == set(model.parts.parameters()) == trained[2] - trained[1]
    with pytest.raises(capskit.CapskitError, match="object_share"):
        dataclasses.replace(model.config, part_share=0.9)


def test_objects_start_stiff_and_soft_and_score_as_they_end():
    model = create(**TINY_MODEL, object_noise=0, graph_share=0, part_share=0.85)
    parts = model.parts(torch.rand(8, 1, 28, 28))

    def at(progress):
        model.set_progress(progress)
        objects, claims, _ = model.claim(parts)
        return objects.penalty.item(), claims.shares[:, :, 0].log().diff()

    (first_penalty, first_odds), (last_penalty, last_odds) = at(0.85), at(1)
    assert first_penalty == pytest.approx(40 * last_penalty)
    torch.testing.assert_close(25 * first_odds, last_odds, rtol=0.01, atol=0.01)
    model.eval()
    assert at(0.85)[0] == at(1)[0]
    assert len(create(num_classes=7).pose_names) == 7


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1, "each", 0)),
        ({"graph_share": 0, "part_share": 0.8}, (0, "whole", 0.2)),
        ({"graph_share": "0"}, (0, "whole", 0.25)),
    ],
    ids=str,
)
def test_a_new_run_takes_the_defaults_that_go_with_the_users_settings(given, expected, bars):
    capskit.train(bars, model="scae", out="run", epochs=1, set=TINY_SCAE | given)
    config = capskit.load("run").config
    assert (config.graph_share, config.claims, config.object_share) == expected
