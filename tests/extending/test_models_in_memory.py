from pathlib import Path

import pytest
import torch
from samples import TINY, TINY_PARTS, TINY_SEQUENCE, draw_waves, write_pictures

import capskit
from capskit import CapskitError

SENTENCES = [f"a {word} film, number {n}" for n in range(20) for word in ("good", "bad")]


def predicted(run, *inputs, **options):
    results = capskit.predict(run, *inputs, **options)
    return torch.tensor([list(each["scores"].values()) for each in results])


@pytest.mark.parametrize(
    ("model", "settings"),
    [("compact", TINY | {"standardise": True, "crop": 0.8}), ("parts", TINY_PARTS)],
)
def test_preprocess_gives_the_scores_of_predict_for_images(model, settings, bars):
    capskit.train(bars, model=model, out="run", epochs=1, set=settings)
    loaded, pictures = capskit.load("run"), write_pictures("new", 20)
    scores = loaded(**loaded.preprocess(pictures)).scores
    torch.testing.assert_close(scores, predicted("run", pictures))


def test_preprocess_tokenises_and_pads():
    capskit.train((SENTENCES, ["good", "bad"] * 20), out="run", epochs=1, set=TINY_SEQUENCE)
    model, sentences = capskit.load("run"), ["Good!", "a very, very bad film"]
    for arguments in (model.preprocess(sentences), model.preprocess(text=sentences)):
        torch.testing.assert_close(model(**arguments).scores, predicted("run", text=sentences))

    waves, labels = draw_waves(30, 0)
    capskit.train((waves, labels), out="waves", epochs=1, set=TINY_SEQUENCE)
    model = capskit.load("waves")
    scores = model(**model.preprocess(waves[:2], waves[2:5])).scores
    torch.testing.assert_close(scores, predicted("waves", waves[:5]))


@pytest.mark.parametrize(
    ("name", "shape"), [("compact", (1, 12, 12)), ("cnn", (2, 16)), ("sequence", (9, 2))]
)
def test_a_model_from_any_loop_is_saved_whole(name, shape):
    model, x = capskit.create_model(name, input_shape=shape, num_classes=3), torch.rand(4, *shape)
    model(x, target=torch.arange(4) % 3).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    capskit.save(model, "new/mine.safetensors")
    assert model.training
    assert torch.equal(capskit.load("new/mine.safetensors")(x).scores, model.eval()(x).scores)


def test_saving_a_loaded_model_keeps_all_of_its_file(trained):
    capskit.save(capskit.load(trained), ".")
    assert Path("model.safetensors").read_bytes() == (trained / "model.safetensors").read_bytes()


def test_what_would_not_load_is_not_saved(trained):
    model = capskit.load(trained)
    model.extra = torch.nn.Linear(1, 1)
    for refused, message in [
        (model, "could not be loaded"),
        (model.extra, "takes a capskit.Model"),
    ]:
        with pytest.raises(CapskitError, match=message):
            capskit.save(refused, "mine.safetensors")
    assert not Path("mine.safetensors").exists()


def test_every_function_takes_a_model_and_leaves_it_as_it_was(trained, bars):
    model, pictures = capskit.load(trained).train(), write_pictures("new", 3)
    assert capskit.evaluate(model, bars) == capskit.evaluate(trained, bars)
    assert capskit.predict(model, pictures) == capskit.predict(trained, pictures)
    assert capskit.report(model, data=bars) == {"path": "report.html"}
    assert capskit.export(model, out="model.onnx")["error"] < 1e-4
    assert capskit.plot.confusion_matrix(model, bars).axes
    assert model.training
    assert all(each.requires_grad for each in model.parameters())


def small_model():
    return capskit.create_model("compact", input_shape=(1, 8, 8), num_classes=10)


def test_a_replaced_layer_is_not_saved_as_the_original():
    model = small_model()
    weight = model.class_capsules.weight
    routing = capskit.routing.DynamicRouting(squash="exponential")
    model.class_capsules = capskit.nn.CapsuleLinear(32, 8, 10, 16, routing=routing)
    assert model.class_capsules.weight.shape == weight.shape
    with pytest.raises(capskit.CapskitError, match="other scores"):
        capskit.save(model, "changed.safetensors")


def test_save_makes_a_folder_and_spares_a_run(trained):
    capskit.save(small_model(), "new/model")
    assert Path("new/model/model.safetensors").is_file()
    with pytest.raises(capskit.CapskitError, match="holds a run"):
        capskit.save(small_model(), trained)


def test_a_model_that_keeps_its_last_output_can_be_evaluated():
    model = small_model()
    model.last = model(torch.rand(2, 1, 8, 8))
    assert capskit.evaluate(model, "digits")["examples"] == 359
