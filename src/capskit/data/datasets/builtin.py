"""The data sets that have names."""

import dataclasses
from collections.abc import Callable

import torch

from capskit.core.errors import CapskitError
from capskit.data.datasets.constellations import constellations
from capskit.data.datasets.downloads import Download, fetch
from capskit.data.datasets.toy_drawings import toy_drawings
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out
from capskit.data.readers import cifar, idx, norb
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree, open_tree
from capskit.data.store import cache_folder

# LeCun, Cortes and Burges
MNIST = Download(
    "mnist",
    (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    {
        "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
)
# Xiao, Rasul and Vollgraf 2017
FASHION_MNIST = Download(
    "fashion-mnist",
    ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
    {
        "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
)
# LeCun, Huang and Bottou 2004
SMALLNORB = Download(
    "smallnorb",
    ("https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",),
    {
        "smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat": "8138a0902307b32dfa0025a36dfa45ec",
        "smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat": "fd5120d3f770ad57ebe620eb61a0b633",
        "smallnorb-5x46789x9x18x6x2x96x96-training-info.mat": "19faee774120001fc7e17980d6960451",
        "smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat": "e9920b7f7b2869a8f1a12e945b2c166c",
        "smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat": "fd5120d3f770ad57ebe620eb61a0b633",
        "smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat": "7c5b871cc69dcadec1bf6a18141f5edc",
    },
)
# Krizhevsky 2009
CIFAR10 = Download(
    "cifar10",
    ("https://www.cs.toronto.edu/~kriz/",),
    {"cifar-10-binary.tar": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    packed_sums=True,
)
_GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def digits() -> Splits:
    """Alpaydin and Kaynak's 1,797 digits of 8x8, from scikit-learn. A fixed fifth is the test."""
    from sklearn.datasets import load_digits

    source = load_digits()
    images = (torch.from_numpy(source.images) * (255 / 16)).round().to(torch.uint8)[:, None]
    everything = Examples(images, torch.from_numpy(source.target).long(), tuple("0123456789"))
    train, test = hold_out(everything, share=0.2, most=len(everything), seed=0)
    return {"train": train, "test": test}


def mnist() -> Splits:
    return _read(MNIST, idx.read_tree)


def fashion_mnist() -> Splits:
    splits = _read(FASHION_MNIST, idx.read_tree)
    return {name: dataclasses.replace(split, classes=_GARMENTS) for name, split in splits.items()}


def cifar10() -> Splits:
    """Only the packed archive has a published sum. An unpacked copy is checked by its records."""
    folder = cache_folder() / CIFAR10.name
    copies = [folder / name for name in ("cifar-10-batches-bin", "cifar-10-binary.tar")]
    path = next((each for each in copies if each.exists()), None) or fetch(CIFAR10)[0]
    with open_tree(path) as tree:
        splits = cifar.read_tree(tree, Reading()) or {}
    if splits.keys() != {"train", "test"} or len(splits["train"]) != 5 * len(splits["test"]):
        raise CapskitError(f"{path} lacks some of CIFAR-10's files. Delete it to download them.")
    return splits


def smallnorb() -> Splits:
    return _read(SMALLNORB, norb.read_tree)


def _read(download: Download, reader: Callable[[Tree, Reading], Splits | None]) -> Splits:
    """Only the files that were checked, whatever else lies in their folder."""
    paths = fetch(download)
    tree = Tree(paths[0].parent)
    tree.names = [path.name for path in paths]
    return reader(tree, Reading()) or {}


BUILT_IN: dict[str, Callable[[], Splits]] = {
    "cifar10": cifar10,
    "constellations": constellations,
    "digits": digits,
    "fashion-mnist": fashion_mnist,
    "mnist": mnist,
    "smallnorb": smallnorb,
    "toy-drawings": toy_drawings,
}
