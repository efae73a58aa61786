import copy
import importlib.util

import pyro
import pytest
import torch
from pyro import poutine
from samples import TINY_PARTS, metrics_of, write_bars
from torch.testing import assert_close

import capskit
from capskit.data.sources import read_data

SETTINGS = TINY_PARTS | {"slow_steps": 15, "lr": 0.01}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    capskit.train(write_bars(folder), model="parts", out=folder / "run", epochs=18, set=SETTINGS)
    return folder / "run"


@pytest.fixture
def model(run):
    with pyro.get_param_store().scope():
        yield capskit.load(run)


@pytest.fixture
def images(bars):
    return read_data(bars)["train"].batch(slice(100)).x


def errors(model, images, slow):
    return (model.reconstruct(images, slow) - model.prepare(images)).square().mean((1, 2, 3))


def test_training_learns_and_leaves_pyros_store_alone(run, model, images):
    curve = [line["squared_error"] for line in metrics_of(run, "validation")]
    assert curve[-1] < 0.5 * model.prepare(images).var()
    assert not pyro.get_param_store().keys()


def test_it_is_a_pyro_model_whose_elbo_is_the_loss(model, images):
    trace = poutine.trace(model.model).get_trace(images[:2])
    sites = {
        name: site for name, site in trace.nodes.items() if name in ("pose", "presence", "image")
    }
    assert [site["value"].shape for site in sites.values()] == [
        (2, 3, 6),
        (2, 3, 1),
        (2, 1, 28, 28),
    ]
    assert all(
        isinstance(site["fn"].base_dist, torch.distributions.Normal) for site in sites.values()
    )
    assert sites["image"]["is_observed"]
    assert sites["image"]["fn"].stddev.unique().tolist() == pytest.approx([0.01])

    torch.manual_seed(1)
    elbo = -pyro.infer.Trace_ELBO().loss(model.train().model, model.guide, images)
    torch.manual_seed(1)
    assert model(images).loss.item() == pytest.approx(-elbo * 2e-4 / 100, rel=1e-4)
    for each in (model, copy.deepcopy(model)):  # two, under one global store
        before, optimiser = each.templates.clone(), pyro.optim.Adam({})
        pyro.infer.SVI(each.model, each.guide, optimiser, pyro.infer.Trace_ELBO()).step(images)
        assert not torch.equal(each.templates, before)


def test_samples_rankings_and_present_parts(model, images, kernel_calls):
    samples = model.sample(4)
    assert samples.shape == (4, 1, 28, 28)
    assert 0 <= samples.min() < samples.max() <= 1
    assert kernel_calls == ["render"]
    presence = model(images).scores.mean(0)
    assert (presence[model.rank_templates(images)].diff() <= 0).all()
    latents = model.infer(images[:1], "never")
    latents[0, :, 6] = torch.tensor([0.1, -0.1, 2])
    without = latents.clone()
    without[0, 1, 6] = -100
    assert_close(model.render(latents, present_only=True), model.render(without))


def test_slow_inference_is_better_and_never_worse(model, images):
    fast, slow = errors(model, images, "never"), errors(model, images, "always")
    assert (slow <= fast).all()
    assert slow.mean() < 0.9 * fast.mean()
    with torch.inference_mode():
        assert_close(errors(model, images[:1], "always"), slow[:1], rtol=0.05, atol=0)
    object.__setattr__(model.config, "slow_rate", 100)
    assert (errors(model, images, "always") <= fast).all()
    assert all(p.grad is None for p in model.parameters())


def test_by_default_only_badly_explained_images_are_refined(model, images):
    bad = errors(model, images, "never") > model.bad_error
    assert 3 <= bad.sum() <= 20
    assert torch.equal((model.infer(images) != model.infer(images, "never")).flatten(1).any(1), bad)


def test_refined_latents_teach_the_encoder_alone_at_every_second_step(model, images, kernel_calls):
    object.__setattr__(model.config, "teach_every", 2)
    model.train().steps.zero_()
    found = []
    for _ in range(2):
        torch.manual_seed(1)
        asked = model.template_logits, model.encoder.values.weight
        found.append(torch.autograd.grad(model(images).loss, asked))
    assert kernel_calls.count("render_gradients") == 2 + model.config.teach_steps
    assert_close(found[0][0], found[1][0])
    assert not torch.allclose(found[0][1], found[1][1])


def test_without_pyro_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(capskit.CapskitError, match=r"capskit\[pyro\]"):
        capskit.create_model("parts", input_shape=(1, 28, 28))


def test_the_prior_draws_some_parts_but_not_too_many(monkeypatch):
    model = capskit.create_model("parts", input_shape=(1, 28, 28)).eval()
    assert model.sample(50).mean() > 0.02
    monkeypatch.setattr(model, "render", lambda latents: (latents[..., 6] > 0).sum(1))
    present = model.sample(500)
    assert present.max() <= 10
    assert present.float().mean() > 3


def test_training_leaves_out_other_parts_for_other_images(bars, images):
    settings = SETTINGS | {"parts": 6, "most_parts": 2}
    capskit.train(bars, model="parts", out="run", epochs=12, set=settings)
    present = capskit.load("run")(images).scores > 0.5
    assert 1 <= present.sum(1).float().mean() <= 2.2
    assert present.any(0).sum() >= 4
