"""Masks as they are published, from reading to `segment`, the report and `compare`."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFilter
from samples import TINY_UNET, draw_discs
from scipy import ndimage
from scipy.io import savemat
from sklearn.metrics import f1_score, jaccard_score

import capskit
from capskit import CapskitError
from capskit.core.task import Augmentation, Batch
from capskit.data.crops import Crops
from capskit.data.masked import UNLABELLED, whole
from capskit.data.order import hold_out
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.data.sources import read_training_data
from capskit.inputs import raster_changes
from capskit.inputs.base import Framing
from capskit.inputs.rasters import Raster
from capskit.objectives import tiling

COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 90, 255]], np.uint8)


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(COLOURS.tobytes())
    return image


FORMS = {
    "numbers": Image.fromarray,
    "grey": lambda mask: Image.fromarray(np.array([0, 128, 255], np.uint8)[mask]),
    "palette": with_palette,
    "colours": lambda mask: Image.fromarray(COLOURS[mask]),
}


def write(folder, form=Image.fromarray, count=8, seed=0, ending=".png"):
    for name in "images", "masks":
        Path(folder, name).mkdir(parents=True)
    for at, (image, mask) in enumerate(zip(*draw_discs(count, seed), strict=True)):
        Image.fromarray(image).save(f"{folder}/images/{at}.png")
        form(mask).save(f"{folder}/masks/{at}{ending}")
    return folder


def read(data, **options):
    return read_training_data(data, Reading(ReadOptions(**options), "needed", "if unambiguous"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("discs")
    capskit.train(write(root / "data", count=30), epochs=12, set=TINY_UNET, out=root / "run")
    return root / "run"


def test_the_figures_are_those_of_the_written_masks(run, command):
    result = capskit.evaluate(run, write("new", seed=1))
    status, out, _ = command("segment", run, "new", "--out", "found", "--json")
    lines = list(map(json.loads, out.splitlines()))
    assert (status, [each["input"] for each in lines]) == (
        0,
        [f"new/images/{at}.png" for at in range(8)],
    )
    found, true = np.stack([Image.open(each["mask"]) for each in lines]), draw_discs(8, 1)[1]
    assert list(lines[0]["areas"].values()) == np.bincount(found[0].ravel()).tolist()
    dice = f1_score(true.ravel(), found.ravel(), average=None)
    metrics = result["metrics"]
    assert result["examples"] == 8
    assert list(metrics["dice"].values()) == pytest.approx(dice)
    assert list(metrics["iou"].values()) == pytest.approx(
        jaccard_score(true.ravel(), found.ravel(), average=None)
    )
    assert 0.85 < metrics["mean_dice"] == pytest.approx(dice[1:].mean())
    assert result["accuracy"] == pytest.approx((found == true).mean())
    assert capskit.evaluate(run, run.parent / "data")["split"] == "validation"
    assert "mean Dice" in command("evaluate", run, "new")[1]
    assert "Use segment" in command("predict", run, "new/images")[2]


def test_the_report_and_the_export(run):
    page = Path(capskit.report(run, out="page.html")["path"]).read_text()
    assert [page.count(f"{rank}, with a Dice") for rank in ("Best", "Middle", "Worst")] == [1] * 3
    assert (
        "images/"
        not in Path(capskit.report(run, out="page.html", no_examples=True)["path"]).read_text()
    )
    assert capskit.export(run, out="model.onnx")["error"] < 1e-4


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_comes_back_in_the_form_of_the_training_masks(form):
    write("data", FORMS[form], ending="_mask.png")
    training = read("data")["train"]
    classes = np.array([0, 2, 1] if form == "colours" else [0, 1, 2])  # in the order of the values
    assert training.case(3).mask.tolist() == classes[draw_discs(8, 0)[1][3]].tolist()
    capskit.train("data", model="unet", epochs=1, set={"channels": (2, 2, 2)}, out="run")
    found, true = (
        Image.open(capskit.segment("run", "data/images/0.png", out="found")[0]["mask"]),
        Image.open("data/masks/0_mask.png"),
    )
    assert (found.mode, found.size) == (true.mode, true.size)
    assert {it for _, it in found.convert("RGB").getcolors()} <= {
        it for _, it in true.convert("RGB").getcolors()
    }


def test_palettes_that_differ_count_by_their_colours():
    write("data", with_palette)
    Image.open("data/masks/3.png").remap_palette([2, 0, 1]).save("data/masks/3.png")
    training = read("data")["train"]
    assert training.classes == ("#000000", "#005aff", "#c80000")
    assert (
        training.labels[3].tolist()
        == np.bincount(draw_discs(8, 0)[1][3].ravel())[[0, 2, 1]].tolist()
    )


def ball(size=(18, 21, 24)):
    mask = (np.square(np.indices(size).T - (6, 9, 15)).sum(-1).T < 25).astype(np.uint8)
    return mask + np.random.default_rng(0).normal(0, 0.1, size).astype(np.float32), mask


def test_volumes_keep_their_grid_and_are_standardised_one_by_one():
    affine = np.array([[0, 0, -2, 5], [1, 0, 0, 7], [0, -1.5, 0, 1], [0, 0, 0, 1]])
    image, mask = ball()
    for name, values in {"imagesTr": image, "labelsTr": mask, "imagesTs": image}.items():
        Path("task", name).mkdir(parents=True)
        for at in range(3):
            scaled = values if name == "labelsTr" else values * 10**at + 100 * at
            nibabel.save(nibabel.Nifti1Image(scaled, affine), f"task/{name}/{at}.nii.gz")
    Path("task/dataset.json").write_text('{"labels": {"0": "background", "1": "ball"}}')
    capskit.train("task", epochs=2, set=TINY_UNET | {"batch_size": 2}, out="run")
    results = capskit.segment("run", "task/imagesTs", out="found")
    assert results[0]["areas"]["ball"] == pytest.approx(results[2]["areas"]["ball"], abs=2)
    found = nibabel.load(results[2]["mask"])
    assert np.allclose(found.affine, affine)
    assert f1_score(mask.ravel(), found.get_fdata().ravel()) > 0.8
    tifffile.imwrite("stack.tif", image)
    assert (
        tifffile.imread(capskit.segment("run", "stack.tif", out="found")[0]["mask"]).shape
        == mask.shape
    )
    assert "with a Dice" in Path(capskit.report("run", data="task")["path"]).read_text()
    nibabel.save(nibabel.Nifti1Image(mask, affine + np.eye(4, k=3)), "task/labelsTr/1.nii.gz")
    with pytest.raises(CapskitError, match="another affine"):
        read("task")


def test_one_cube_is_held_out_in_blocks_with_a_margin():
    mask = 1 + np.indices((64, 64))[1] // 32
    mask[:, :3] = 0
    cube = mask[..., None] * np.arange(7) + np.random.default_rng(0).normal(size=(64, 64, 7))
    savemat("cube.mat", {"cube": cube})
    savemat("map.mat", {"map": mask})
    blocks = read("cube.mat", masks="map.mat", unlabelled=0)["train"]
    training, held_out = hold_out(blocks, 0.2, 100, 0)
    crops = Crops.of(Raster.fitted_to(training, Framing()).prepare(training))
    learned, scored = crops.source.case(0).mask.numpy() != UNLABELLED, np.zeros((64, 64), bool)
    for index in range(len(held_out)):
        scored[held_out.case(index).region] = True
    assert learned.mean() > 0.4
    assert ndimage.distance_transform_cdt(~(scored & (mask > 0)))[learned].min() == 3

    halves = [mask * (np.indices(mask.shape)[0] % 2 == at) for at in (0, 1)]
    for name, half in zip(["even.npy", "odd.npy"], halves, strict=True):
        np.save(name, half)
    capskit.train("cube.mat", masks="even.npy", unlabelled=0, epochs=4, set=TINY_UNET, out="run")
    other, everything = (
        capskit.evaluate("run", "cube.mat", masks=it) for it in ("odd.npy", "map.mat")
    )
    assert (other["split"], everything["split"]) == ("all", "validation")
    assert other["accuracy"] > 0.9
    assert set(
        np.unique(Image.open(capskit.segment("run", "cube.mat", out="found")[0]["mask"]))
    ) == {1, 2}


def test_arrays_of_masks():
    images, masks = draw_discs(6, 0)
    np.savez(
        "data.npz", x_train=images, y_train=masks, x_test=images[:2, ..., None], y_test=masks[:2]
    )
    assert [len(each) for each in read("data.npz").values()] == [6, 2]
    assert (
        read((images, masks))["train"].labels.sum(0).tolist() == np.bincount(masks.ravel()).tolist()
    )


def numbered(mask):
    dots = np.zeros_like(mask)
    dots[2 : 6 + int(mask.sum()) % 23 : 5, 3:9] = 1
    return Image.fromarray(ndimage.label(ndimage.maximum_filter(dots, 3))[0].astype(np.uint8))


@pytest.mark.parametrize(
    ("form", "ending", "message"),
    [
        (FORMS["grey"], ".jpg", "JPEG"),
        (lambda mask: FORMS["grey"](mask).filter(ImageFilter.GaussianBlur(1)), ".png", "smoothing"),
        (numbered, ".png", "number single objects"),
        (lambda mask: Image.fromarray(mask[1:]), ".png", r"size \(31, 32\)"),
        (lambda mask: Image.fromarray(5 * np.asarray(numbered(mask))), ".png", "single objects"),
    ],
)
def test_masks_that_cannot_be_learned_are_refused(form, ending, message):
    with pytest.raises(CapskitError, match=message):
        read(write("data", form, ending=ending))


def test_images_and_masks_must_plainly_belong_together():
    write("data", ending="_manual1.png")
    assert len(read("data")["train"]) == 8
    Path("data/masks/3_manual1.png").rename("3.png")
    with pytest.raises(CapskitError, match=r"3\.png has no mask"):
        read("data")
    shutil.copytree(write("other") + "/masks", "other/vessels")
    with pytest.raises(CapskitError, match="vessels has a file for each image"):
        read("other")
    image, mask = ball()
    nibabel.save(nibabel.Nifti1Image(image, np.diag([-1, -1, 1, 1])), "scan.nii")
    np.save("mask.npy", mask)
    with pytest.raises(CapskitError, match="unclear whether they match"):
        read("scan.nii", masks="mask.npy", kind="volume")


@pytest.mark.parametrize(
    ("form", "value"), [("grey", "#ffffff"), ("palette", "#005aff"), ("colours", 0)]
)
def test_unlabelled_pixels_may_be_named_by_number_or_colour(form, value):
    assert len(read(write("data", FORMS[form]), unlabelled=value)["train"].classes) == 2


def test_what_is_transparent_in_a_mask_is_not_blended():
    colours = np.array([[9, 9, 9, 0], [0, 0, 0, 255], [200, 0, 0, 100]], np.uint8)
    training = read(write("data", lambda mask: Image.fromarray(colours[mask])))["train"]
    assert training.classes == ("#000000", "#010101", "#c80000")


def test_a_cube_as_nifti_gets_a_flat_mask():
    mask = draw_discs(1, 0)[1][0, :, :30]
    affine = np.diag([-1.0, 1, 1, 1])
    for name, values in ("cube.nii", np.dstack([mask] * 6)), ("map.nii", mask[..., None]):
        nibabel.save(nibabel.Nifti1Image(values, affine), name)
    capskit.train("cube.nii", masks="map.nii", epochs=3, set=TINY_UNET, out="run")
    found = nibabel.load(capskit.segment("run", "cube.nii", out="found")[0]["mask"]).get_fdata()
    assert (found[..., 0] == mask).mean() > 0.85


@pytest.mark.parametrize("size", [(70, 200), (64, 64), (97, 40, 130)])
def test_tiles_leave_no_seams(size):
    """The answer is a local function, which is wrong only near the edges of a tile."""
    field, tiles = torch.rand(3, *size, generator=torch.Generator().manual_seed(0)), []

    def scores_in(region):
        scores = field[(slice(None), *region)].clone()
        tiles.append(scores.shape[1:])
        for axis, span in enumerate(region, 1):
            scores.narrow(axis, 0, 1)[0] += span.start > 0
        return scores

    found = tiling.segmented(scores_in, whole(size), [64] * len(size))
    assert (found != field.argmax(0)).float().mean() < 1e-4
    assert max(map(max, tiles)) == 64


def test_augmentation_moves_a_mask_with_its_image():
    target = torch.from_numpy(draw_discs(6, 0)[1]).long()[:, :, :24] * 7
    draws = 2 * torch.rand(6, raster_changes.DRAWS, generator=torch.Generator().manual_seed(0)) - 1
    limits = Augmentation(rotate=40, zoom=0.2, flip=True)
    x, moved = raster_changes.augmented(
        Batch(target[:, None].float(), target), draws, limits, (0, 1)
    )
    assert set(moved.unique().tolist()) == {-1, 0, 7, 14}
    assert (
        (x[:, 0] - moved)[moved >= 0].abs().mean()
        < 0.3
        < (target - moved)[moved >= 0].float().abs().mean()
    )


def test_classes_that_keep_to_one_side_are_not_mirrored():
    masks = np.zeros((4, 20, 20), np.uint8)
    masks[:, 5:15, 2:8], masks[:, 5:15, 12:18] = 1, 2
    assert raster_changes.symmetric_axes(read((masks, masks))["train"]) == (0,)


def test_compare_and_reproduce(command):
    write("data", count=12)
    options = {"epochs": 1, "seeds": 2, "set": TINY_UNET}
    result = capskit.compare("data", noise=[0], table="table.md", **options)
    assert list(result["models"]) == ["dynamic", "uniform", "unet"]
    assert 0 <= result["models"]["unet"]["rotated"] <= 1
    assert "Dice of 2 (%)" in Path("table.md").read_text()
    write("binary", lambda mask: Image.fromarray(mask > 0))
    status, out, _ = command("reproduce", "segcaps", "--data", "binary", "--quick")
    assert (status, out.split()[5]) == (0, "segcaps")
