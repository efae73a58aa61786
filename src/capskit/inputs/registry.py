"""The kinds of input, by the names that checkpoints use."""

from capskit.core.task import InputKind
from capskit.data.examples import Examples
from capskit.inputs.base import Input
from capskit.inputs.images import Image, Volume
from capskit.inputs.points import Points
from capskit.inputs.rasters import Raster
from capskit.inputs.rows import Features, Row
from capskit.inputs.scenes import Scene
from capskit.inputs.signals import FramedSignal, Signal
from capskit.inputs.text import Text

INPUTS: dict[str, type[Input]] = {
    "image": Image,
    "volume": Volume,
    "scene": Scene,
    "raster": Raster,
    "signal": Signal,
    "features": Features,
    "table": Row,
    "framed signal": FramedSignal,
    "text": Text,
    "points": Points,
}


def name_of(fitted: Input) -> str:
    return next(name for name, each in INPUTS.items() if each is type(fitted))


def input_for(examples: Examples, framed: bool) -> type[Input]:
    """A model that is `framed` takes inputs of one size."""
    if examples.kind == "signal" and framed:
        return FramedSignal
    if examples.kind == "signal" and examples.schema.features:
        return Features
    return INPUTS[examples.kind]


def unfitted(examples: Examples) -> Input:
    """Enough of an input to find copies, before the examples are split."""
    return input_for(examples, framed=False)(examples.shape, schema=examples.schema)


def input_of_shape(shape: tuple[int, ...], takes: tuple[InputKind, ...], framed: bool) -> Input:
    """For a model that has seen no data: inputs are only brought to its shape."""
    if "points" in takes:
        return Points(shape)
    if "raster" in takes:
        return Raster(shape)
    if not framed:
        return (Text if len(shape) == 1 else Signal)(shape)
    by_axes: dict[int, type[Input]] = {2: FramedSignal, 4: Volume}
    return by_axes.get(len(shape), Image)(shape, frame=shape[1:])
