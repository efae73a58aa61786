"""Generated data and small helpers that several tests share."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np
import pandas
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file

from capskit.data.readers.reading import Reading, ReadOptions
from capskit.runs.storage.seen import Seen

TINY = {"channels": "8,8", "strides": "2,1", "primary_types": 2, "class_dim": 4, "batch_size": 16}
TINY |= {"decoder_hidden": 8}
TINY_PARTS = {"channels": "8,8", "strides": "2,2", "parts": 3, "template_side": 5, "batch_size": 16}
TINY_SCAE = TINY_PARTS | {"special_features": 2, "objects": 4, "object_hidden": 8, "code_width": 4}
TINY_CONSTELLATION = {"blocks": 1, "width": 8, "code_width": 8, "object_hidden": 8}
TINY_SEQUENCE = {"embedding": 8, "channels": "12", "class_dim": 4, "batch_size": 16, "lr": 0.02}
TINY_UNET = {"channels": (8, 8, 8), "primary_dim": 4, "lr": 0.02}
TINY_DETECTOR = {"channels": 4, "features": 16, "max_scale": 1}
SHAPES = {
    "hook": np.array([-6 - 9j, -6 + 8j, 8 + 8j, 8 + 1j]),
    "ring": None,
    "tee": np.array([-9 - 8j, 9 - 8j, -8j, 10j]),
}
TINY_FLAGS = [f"--set={key}={value}" for key, value in TINY.items()]
_TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def reading_of(**given):
    """A `Reading` with the user's options and the run's given together."""
    own = {name: each for name, each in given.items() if name not in vars(ReadOptions())}
    return Reading(ReadOptions.among(given), **own)


def trained_on(run):
    """The keys of a run's training examples."""
    seen = Seen.beside(Path(run, "model.safetensors"))
    return set(seen.sketches.keys[seen.trained].tolist())


def idx_bytes(array):
    header = bytes([0, 0, _TYPE_CODES[array.dtype.name], array.ndim])
    body = array.astype(array.dtype.newbyteorder(">"))
    return header + np.array(array.shape, ">u4").tobytes() + body.tobytes()


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(idx_bytes(array)) if path.suffix == ".gz" else idx_bytes(array))


def draw_bars(count, seed, side=12, labels=(3, 5, 10), noise=45):
    """Bright horizontal, vertical and diagonal bars on dark noise, labelled in that order.

    With less noise, bars in one place would be near-copies of each other.
    """
    rng = np.random.default_rng(seed)
    kinds = np.arange(count) % len(labels)
    images = rng.integers(0, noise, (count, side, side), dtype=np.uint8)
    along = np.arange(2, side - 2)
    for image, kind in zip(images, kinds, strict=True):
        across = rng.integers(3, side - 3)
        for offset in (0, 1):
            lines = (across + offset, along), (along, across + offset), (along, along + offset)
            image[lines[kind]] = 255
    return images, np.array(labels, np.uint8)[kinds]


def draw_waves(count, seed):
    """Slow, middling and fast waves of two channels and 12 to 23 steps, and their labels."""
    rng, kinds = np.random.default_rng(seed), np.arange(count) % 3
    phases = [np.arange(rng.integers(12, 24)) * (0.2 + kind) + 6 * rng.random() for kind in kinds]
    waves = [1000 + 50 * np.stack([np.sin(each), np.cos(each)], 1) for each in phases]
    return waves, np.array(["slow", "middling", "fast"])[kinds]


def write_pictures(folder, count=12, seed=0, names=("flat", "upright", "=slanted"), suffix="png"):
    """Bars, in a folder for each class. Gives their paths."""
    paths = []
    for index, image in enumerate(draw_bars(count, seed)[0]):
        paths.append(Path(folder, names[index % 3], f"{seed}-{index:03}.{suffix}"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1])
    return paths


def write_backbone(folder, kind="resnet"):
    """A tiny vision model with random weights, saved as Hugging Face saves them."""
    import transformers

    sizes = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1], "layer_type": "basic"},
        "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
        | {"intermediate_size": 16, "image_size": 32, "patch_size": 4},
    }
    sizes["vit_mae"] = sizes["vit"]
    sizes["swin"] = {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]}
    config = transformers.AutoConfig.for_model(kind, **sizes[kind])
    auto = (
        transformers.AutoModel
        if kind == "vit_mae"
        else transformers.AutoModelForImageClassification
    )
    auto.from_config(config).save_pretrained(folder)
    return folder


def write_text_backbone(folder):
    """A tiny BERT with random weights, and its tokeniser."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "film", "good", "bad", "no", "##s"]
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"intermediate_size": 16, "max_position_embeddings": 12}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(
        folder
    )
    return folder


def reviews(count):
    labels = np.resize(["good", "bad"], count).tolist()
    return [f"a {word} film no {number}" for number, word in enumerate(labels)], labels


def write_split(folder, prefix, images, labels):
    write_idx(folder / f"{prefix}-images-idx3-ubyte.gz", images)
    write_idx(folder / f"{prefix}-labels-idx1-ubyte.gz", labels)
    return folder


def write_bars(folder, test_seed=1, **options):
    write_split(folder, "train", *draw_bars(150, 0, **options))
    return write_split(folder, "t10k", *draw_bars(30, test_seed, **options))


def norb_bytes(array):
    magic = {"uint8": 0x1E3D4C55, "int32": 0x1E3D4C54}[array.dtype.name]
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return np.array([magic, array.ndim, *sizes], "<i4").tobytes() + array.tobytes()


def write_norb(folder, side=8, suffix=""):
    """Every elevation and azimuth of each class once, shuffled; the class sets a bright row."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, prefix in enumerate(
        ["5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing"]
    ):
        rng = np.random.default_rng(seed)
        rows = rng.permutation(list(itertools.product(range(5), range(9), range(0, 36, 2))))
        pairs = rng.integers(100, 120, (len(rows), 2, side, side), dtype=np.uint8)
        pairs[np.arange(len(rows)), :, rows[:, 0] + 1] = 250
        info = np.pad(rows[:, 1:], [(0, 0), (1, 1)]).astype("<i4")
        for role, array in {"dat": pairs, "cat": rows[:, 0].astype("<i4"), "info": info}.items():
            content = norb_bytes(np.ascontiguousarray(array))
            path = folder / f"smallnorb-{prefix}-{role}.mat{suffix}"
            path.write_bytes(gzip.compress(content, 1) if suffix else content)
    return folder


def write_affnist(path, count, seed):
    from scipy.io import savemat

    images, labels = draw_bars(count, seed, side=40)
    Path(path).parent.mkdir(exist_ok=True)
    record = {"image": images.reshape(count, -1).T, "label_int": labels[None]}
    savemat(path, {"affNISTdata": record}, do_compression=True)
    return images, labels


def damaged_copies(content, count=150):
    """Seeded cuts and changed bytes, half of them near the start."""
    rng = np.random.default_rng(0)
    for trial in range(count):
        at = rng.integers(min(len(content), 24 if trial % 2 else len(content)))
        yield content[:at] + (rng.bytes(1) + content[at + 1 :] if trial % 5 else b"")


def ramp(shape):
    if len(shape) == 1:  # the numbers of words
        return 2 + torch.arange(14).view(2, 7) % 9
    return torch.linspace(0, 1, 2 * int(np.prod(shape))).view(2, *shape)


def metrics_of(run, split=None):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if split in (None, line["split"])]


def assert_same_run(run, other):
    """The chosen model, and the last weights and optimiser state, are equal bit for bit."""
    assert (run / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()
    states = [load_file(each / "resume.safetensors") for each in (run, other)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def assert_near(actual, expected, tolerance=1e-5, name="values"):
    """The largest error is within `tolerance` of the range of `expected`."""
    assert actual.shape == expected.shape, name
    error, extent = (actual - expected).abs().max().item(), expected.abs().max().item()
    assert error <= tolerance * extent + 1e-12, f"{name}: off by {error:.2e} in {extent:.2e}"


def value_and_gradients(function, inputs):
    """The output, and each input's gradient under one fixed random upstream gradient."""
    output = function()
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(output, list(inputs.values()), upstream.to(output.dtype))
    return {"output": output.detach(), **dict(zip(inputs, gradients, strict=True))}


def assert_all_near(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_near(actual[name], expected[name], tolerance, name)


def draw_shapes(size, objects):
    """A grey picture `size` (width, height) large. An object is (name, x, y, degrees, scale)."""
    picture = Image.new("L", (4 * size[0], 4 * size[1]))
    for name, x, y, degrees, scale in objects:
        if name == "ring":  # a line of straight pieces would give its angle away
            centre, radius = np.array([4 * x, 4 * y]), 40 * scale
            corners = [*(centre - radius), *(centre + radius - 1)]
            ImageDraw.Draw(picture).ellipse(corners, outline=255, width=round(12 * scale))
            continue
        # As a complex number, since the y axis points down, an anticlockwise turn is negative.
        points = 4 * (x + 1j * y + scale * SHAPES[name] * np.exp(-1j * np.radians(degrees)))
        line = [(each.real, each.imag) for each in points]
        ImageDraw.Draw(picture).line(line, 255, round(12 * scale), "curve")
    return picture.reduce(4)


def shape_crops(count):
    """Upright shapes of 28x28, and their names."""
    rng, names = np.random.default_rng(0), np.resize(list(SHAPES), count)
    poses = [(name, 14, 14, rng.uniform(-3, 3), rng.uniform(0.95, 1.05)) for name in names]
    return np.stack([draw_shapes((28, 28), [each]) for each in poses]), names


def write_photos(folder, count, seed):
    """Smooth random pictures, of which the class "light" is a little lighter."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        name = ["dark", "light"][index % 2]
        pixels = rng.integers(0, 200, (5, 5, 3)) + 50 * (index % 2)
        (path := Path(folder, name, f"{seed}-{index}.png")).parent.mkdir(
            exist_ok=True, parents=True
        )
        Image.fromarray(pixels.astype("u1")).resize((32, 32), Image.BICUBIC).save(path)


def passengers(count, seed=0):
    """A mixed table. The label follows from sex, age and a word in the name together."""
    rng = np.random.default_rng(seed)
    sex, age = rng.choice(["female", "male"], count), rng.uniform(1, 70, count).round(1)
    title = rng.choice(["Dr", "Mx"], count, p=[0.3, 0.7])
    saved = (sex == "female") | (age < 20) | (title == "Dr")
    columns = {
        "PassengerId": np.arange(count) + 1 + 1000 * seed,
        "name": [f"{each} Name{rng.integers(10**6)} of Town" for each in title],
        "sex": sex,
        "age": age,
        "port": rng.choice(["Cherbourg", "Queenstown", "New York"], count),
        "label": np.where(saved, "saved", "lost"),
    }
    return pandas.DataFrame(columns)


def draw_discs(count, seed):
    """Noisy images `(count, 32, 32)` of a grey disc and a white one, and their masks."""
    rng, masks = np.random.default_rng(seed), np.zeros((count, 32, 32), np.uint8)
    for mask in masks:
        for value, centre in enumerate(
            rng.permutation([[9, 9], [22, 22], [9, 22], [22, 9]])[:2], 1
        ):
            distances = np.linalg.norm(np.indices((32, 32)).T - centre, axis=2)
            mask[distances < rng.uniform(4, 7)] = value
    return (100 * masks + rng.integers(0, 50, masks.shape)).astype(np.uint8), masks
