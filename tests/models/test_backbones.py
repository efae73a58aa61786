import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from samples import draw_bars, reviews, write_backbone, write_text_backbone

import capskit
from capskit.models.backbones import vision


@pytest.mark.parametrize("frozen", [False, True])
def test_a_text_encoder_sees_what_its_tokeniser_gives_and_travels_in_the_checkpoint(frozen):
    folder = write_text_backbone(Path("bert"))
    tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
    before = (
        transformers.AutoModel.from_pretrained(folder).encoder.layer[0].output.dense.weight.clone()
    )
    capskit.train(reviews(60), backbone=folder, out="run", epochs=12, set={"frozen": frozen})
    shutil.rmtree(folder)

    model, texts = capskit.load("run"), ["A good FILM", "no bad films, 7"]
    assert [each["label"] for each in capskit.predict("run", text=reviews(2)[0])] == ["good", "bad"]
    network, words = model.backbone.network, model.preprocess(texts)["x"]
    assert torch.equal(network.encoder.layer[0].output.dense.weight, before) == frozen
    for features, text in zip(model.backbone(words, words > 0), texts, strict=True):
        expected = network(**tokeniser(text, return_tensors="pt")).last_hidden_state[0, 1:-1]
        torch.testing.assert_close(features[: len(expected)], expected, atol=1e-5, rtol=0)
    assert capskit.predict("run", text="a good film " * 20)[0]["label"] in ("good", "bad")
    assert Path(capskit.report("run")["path"]).is_file()
    assert capskit.train(reviews(30), init="run", epochs=1)["accuracy"] is not None


def test_a_backbone_of_the_other_kind_is_named():
    with pytest.raises(capskit.CapskitError, match="takes text data"):
        capskit.train(draw_bars(20, 0), backbone=write_text_backbone(Path("bert")))


def backbone_in(folder):
    return vision.Backbone(json.dumps(vision.facts_of(str(folder)))).eval()


def test_a_masked_autoencoder_keeps_all_its_patches_in_their_places():
    backbone, images = (
        backbone_in(write_backbone(Path("mae"), "vit_mae")),
        torch.zeros(2, 3, 32, 32),
    )
    images[1, :, 4:8, 20:24] = 1
    plain, changed = backbone(images, 32, grid=8)
    assert divmod(int((plain - changed).norm(dim=0).argmax()), 8) == (1, 5)


@pytest.mark.parametrize("seconds", [1e-9, 1, float("inf")])
def test_swin_gets_a_size_that_it_takes(seconds):
    backbone = backbone_in(write_backbone(Path("swin"), "swin"))
    side = vision.largest_side_within(backbone, seconds)
    assert backbone(torch.rand(1, 3, 8, 8), side).isfinite().all()


@pytest.mark.parametrize(
    ("declared", "mean", "std", "blue_first"),
    [
        ({"image_processor_type": "ViTImageProcessor"}, 0.5, 0.5, False),
        ({"image_processor_type": "MobileViTImageProcessor"}, 0, 1, True),
        ({"feature_extractor_type": "MobileViTFeatureExtractor"}, 0, 1, True),
    ],
)
def test_pixels_are_scaled_as_the_model_declares(declared, mean, std, blue_first):
    (write_backbone(Path("tiny")) / "preprocessor_config.json").write_text(json.dumps(declared))
    facts = vision.facts_of("tiny")
    assert facts["mean"] + facts["std"] == pytest.approx([mean] * 3 + [std] * 3, abs=1e-5)
    assert facts["blue_first"] == blue_first


def test_timm_declares_its_scale_in_its_config():
    declared = {"mean": [0.5] * 3, "std": [0.25] * 3}
    assert vision._declared_pixels("unused", {"pretrained_cfg": declared}) == declared


def test_a_network_whose_features_do_not_repeat_is_refused(monkeypatch):
    forward = vision.Backbone.forward
    monkeypatch.setattr(vision.Backbone, "forward", lambda *given: forward(*given) + torch.rand(()))
    with pytest.raises(capskit.CapskitError, match="differ from pass to pass"):
        capskit.train(draw_bars(20, 0), backbone=write_backbone(Path("tiny")), epochs=1)


def test_registers_are_not_taken_for_patches():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 16}
    # With that scale, no token sees another.
    config = transformers.Dinov2WithRegistersConfig(
        num_register_tokens=4, layerscale_value=0.0, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained("dino")
    images = torch.zeros(2, 3, 32, 32)
    images[1, :, :16, :16] = 1
    plain, changed = backbone_in(Path("dino"))(images, 32, grid=2)
    assert ((plain - changed).norm(dim=0) > 1e-4).tolist() == [[True, False], [False, False]]


def test_feature_maps_may_have_their_channels_last():
    backbone = backbone_in(write_backbone(Path("vit"), "vit"))
    maps = torch.rand(1, 16, 4, 4)
    for given in (maps, maps.movedim(1, -1)):
        output = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=given)
        backbone.network.forward = lambda output=output, **_: output
        torch.testing.assert_close(backbone(torch.zeros(1, 3, 8, 8), 32, grid=4), maps)
