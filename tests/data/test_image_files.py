from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import reading_of

from capskit import CapskitError
from capskit.data import streams
from capskit.data.readers.reading import Reading
from capskit.inputs.images import Image as ImageInput

GREY = np.add.outer(np.arange(12) * 15, np.arange(16) * 5).astype(np.uint8)
PICTURE = Image.fromarray(GREY)


def read_image(name, fitted):
    reading = reading_of(like=fitted.expected)
    [(_, examples)] = streams.pieces([name], [], reading, 1)
    reading.settle()
    return fitted.prepare(examples).batch(slice(None)).x[0]


def find_images(inputs):
    return [name for names, _ in streams.pieces(inputs, [], Reading(), 2) for name in names]


def turned_with_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98)


def white_ink_on_nothing(path):
    Image.merge("LA", [Image.new("L", PICTURE.size, 255), PICTURE]).save(path)


SAVERS = {
    "grey.png": PICTURE.save,
    "colour.bmp": PICTURE.convert("RGB").save,
    "palette.gif": PICTURE.convert("RGB").quantize(256).save,
    "opaque.webp": lambda path: PICTURE.convert("RGBA").save(path, lossless=True),
    "modern.avif": lambda path: PICTURE.convert("RGB").save(path, quality=100),
    "cmyk.jpg": lambda path: PICTURE.convert("CMYK").save(path, quality=98),
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tif": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.pgm": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "float.tif": Image.fromarray((GREY / 255).astype(np.float32)).save,
    "large.png": PICTURE.resize((320, 240), Image.Resampling.NEAREST).save,
    "misnamed.jpg": lambda path: PICTURE.save(path, "PNG"),
    "turned.jpg": turned_with_exif,
    "turned.tif": lambda path: PICTURE.transpose(Image.Transpose.ROTATE_90).save(
        path, tiffinfo={274: 6}
    ),
    "transparent.png": white_ink_on_nothing,
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_a_picture_reads_alike(name, channels):
    SAVERS[name](name)
    image = read_image(name, ImageInput((channels, 12, 16), (12, 16), background=0.0))
    expected = torch.from_numpy(GREY).expand(channels, 12, 16) / 255
    torch.testing.assert_close(image, expected, rtol=0, atol=0.02)


def test_colours_keep_their_order_and_their_brightness():
    Image.new("RGB", (5, 5), (255, 51, 0)).save("orange.png")
    colour, grey = (
        read_image("orange.png", ImageInput((n, 1, 1), (1, 1))).flatten() for n in (3, 1)
    )
    assert colour.tolist() == pytest.approx([1, 0.2, 0])
    assert grey.item() == pytest.approx(0.299 + 0.2 * 0.587)


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "tif", "bmp", "webp", "avif"])
def test_any_damage_gives_an_image_or_an_error_that_names_the_file(suffix):
    PICTURE.save(path := Path(f"picture.{suffix}"))
    intact, rng, errors = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(60):
        content = bytearray(intact[: rng.choice([len(intact), rng.integers(1, len(intact))])])
        content[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(content)
        try:
            assert read_image(str(path), ImageInput((1, 4, 4), (4, 4))).isfinite().all()
        except CapskitError as error:
            errors.append(str(error))
    assert errors
    assert all(path.name in error for error in errors)


def test_folders_are_sorted_and_stray_files_left_out(caplog):
    names = ["b.PNG", "a/c.jpeg", ".hidden.png", "__MACOSX/b.png", "Thumbs.db", "notes.txt"]
    for path in (Path("photos", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        PICTURE.save(path, "PNG")
    found = find_images(["./photos/b.PNG", Path("photos")])
    assert found == ["./photos/b.PNG", "photos/a/c.jpeg", "photos/b.PNG"]
    assert caplog.messages == ["Not read from photos (1): notes.txt."]
    with pytest.raises(CapskitError, match="no file or folder 'absent'"):
        find_images(["absent"])
    Path("empty").mkdir()
    with pytest.raises(CapskitError, match="It is empty"):
        find_images(["empty"])
