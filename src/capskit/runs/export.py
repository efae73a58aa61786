"""A trained model as an ONNX file."""

import contextlib
import dataclasses
import json
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from capskit.core import settings
from capskit.core.errors import CapskitError, option, require_extra
from capskit.data.sources import Source
from capskit.models.base import Model
from capskit.models.registry import MODELS
from capskit.runs.storage import checkpoint, files

_TRACED, _CHECKED = (3, 7), ((1, 1), (5, 19))  # batch sizes, and the lengths of other free axes


class _Encoder(nn.Module):
    """What the graph computes."""

    def __init__(self, model: Model, preprocess: bool) -> None:
        super().__init__()
        self.model, self.front = model, model.input.graph_front(preprocess)

    def example_inputs(self, batch: int, length: int) -> dict[str, Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(batch)
            own = self.front.example_inputs(batch, length)
            return own or self.model.example_inputs(batch, length)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.model.encode(self.front(inputs[0]), *inputs[1:])


def export(run: checkpoint.Run, *, out: Source, preprocess: bool = False) -> dict[str, Any]:
    """Writes an ONNX file, once ONNX Runtime gives the model's answers from it.

    The graph takes `x` as the loaded model does, and `mask` for sequences, in batches of any size
    and length. It gives `scores` and, if the model has capsules, `pose`. With `preprocess`, the
    graph of an image model instead takes `image`: bytes `(batch, height, width, 3)` of any size, in
    RGB order. It then resizes and scales them as `predict` does.

    Returns `path`, the names of the `inputs` and `outputs`, the largest `error` of a score, and
    `usage`, a short program that runs the file.
    """
    if (path := Path(out).expanduser()).suffix.lower() != ".onnx":
        raise CapskitError(
            f"{option('out')} takes the name of an .onnx file, but got {str(out)!r}."
        )
    if not path.parent.is_dir():
        raise CapskitError(f"There is no folder {path.parent}. Choose another {option('out')}.")
    require_extra("onnx", "Exporting", "onnx", "onnxscript", "onnxruntime")
    model = checkpoint.opened(run).requires_grad_(False)
    if model.unfinished:
        raise CapskitError(
            f"This run is unfinished. Add {option('resume', True)} to its command or, in your "
            "own loop, call model.finish(batches). Then export."
        )
    if reason := model.objective.refuses.get("export"):
        raise CapskitError(f"{reason}, which an ONNX graph cannot do. Run it with capskit.")
    encoder = _Encoder(model, preprocess).eval()
    inputs = encoder.example_inputs(*_TRACED)
    outputs = ["scores", "pose"][: len(encoder(*inputs.values()))]
    graph = _translate(encoder, inputs, outputs)
    for key, value in _metadata(model).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    error = _check(encoder, content := graph.SerializeToString())
    files.write_atomically(path, content, f"Choose another {option('out')}.")
    return {
        "path": str(path),
        "inputs": list(inputs),
        "outputs": outputs,
        "error": error,
        "usage": _usage(path, inputs),
    }


def _usage(path: Path, inputs: dict[str, Tensor]) -> str:
    lines = ["import numpy as np", "import onnxruntime"]
    for name, each in inputs.items():
        dtype = each.numpy().dtype.name
        if name == "image" and each.shape[3] == 3:
            lines.append("from PIL import Image, ImageOps")
            lines.append('picture = ImageOps.exif_transpose(Image.open("photo.jpg"))')
            lines.append('image = np.asarray(picture.convert("RGB"))[None]')
        else:
            lines.append(f'{name} = np.ones({(1, *each.shape[1:])}, "{dtype}")  # your input')
    given = ", ".join(f'"{name}": {name}' for name in inputs)
    lines.append(f"session = onnxruntime.InferenceSession({str(path)!r})")
    lines.append(f'[scores] = session.run(["scores"], {{{given}}})')
    return "\n".join(lines)


def _translate(encoder: _Encoder, inputs: dict[str, Tensor], outputs: list[str]) -> Any:
    try:
        with _quietly():
            program = torch.onnx.export(
                encoder,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=((encoder.front.free_axes,) * len(inputs),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        causes = f"{error} {error.__cause__}"
        lacking = re.search(r"No ONNX function found for <OpOverload\(op='([\w.]+)'", causes)
        cause = str(error.__cause__ or error)
        reason = f"it has no operator for {lacking[1]}" if lacking else cause
        raise CapskitError(
            f"ONNX cannot express this model ({' '.join(reason.split())[:200]}). Full covariance "
            "and refinements of scae need solvers that it lacks; torch.export takes those."
        ) from error
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:  # they hold stack traces, with the paths of this machine
        del node.metadata_props[:]
    return graph


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own affairs; the check that follows is what counts."""
    with contextlib.ExitStack() as restoring, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _metadata(model: Model) -> dict[str, object]:
    return {
        "model": MODELS.name_of(model, required=False),
        "task": dataclasses.asdict(model.task),
        "preprocessing": {"kind": model.input.kind, **settings.flatten(model.input)},
        "labels": model.score_names,
        **model.objective.fitted(),
    }


def _check(encoder: _Encoder, content: bytes) -> float:
    import onnxruntime

    worst, tolerance = 0.0, encoder.front.tolerance
    for sizes in _CHECKED:
        inputs = encoder.example_inputs(*sizes)
        try:
            session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
            found = session.run(None, {name: each.numpy() for name, each in inputs.items()})
        except Exception as error:  # its classes have no common base
            reason = " ".join(str(error).split())[:300]
            raise CapskitError(f"ONNX Runtime cannot run this model: {reason}") from error
        errors = [
            float((torch.from_numpy(ours) - theirs).abs().max() / theirs.abs().max().clamp_min(1))
            for ours, theirs in zip(found, encoder(*inputs.values()), strict=True)
        ]
        if not all(each <= tolerance for each in errors):
            raise CapskitError(
                f"ONNX Runtime's answers are off by {max(errors):.1e}, so no file was written. "
                "Hard assignments, as in k-means routing, can turn on rounding."
            )
        worst = max(worst, errors[0])
    return worst
