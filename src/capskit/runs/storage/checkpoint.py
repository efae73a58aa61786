"""`model.safetensors`: everything that it takes to use a trained model."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from capskit.core import settings
from capskit.core.errors import CapskitError, some
from capskit.core.task import Task
from capskit.data.preprocessing import Preprocessing
from capskit.data.readers.reading import Reading
from capskit.data.sources import Source
from capskit.models import registry
from capskit.models.base import Model
from capskit.runs.storage import files, folder

log = logging.getLogger(__name__)

_TRAINED_ON = "capskit.trained_on"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: Model
    preprocessing: Preprocessing
    trained_on: Tensor  # fingerprints of the training examples

    def reading(self, asked: Reading) -> Reading:
        """How to read more data for this model."""
        classes = self.model.classes if self.model.learns == "classes" else ()
        later = asked.after(self.preprocessing.table, classes)
        return dataclasses.replace(later, like=self.preprocessing)

    def header(self) -> dict[str, Any]:
        return {
            "model": registry.name_of(self.model),
            "config": registry.describe(self.model.config),
            "task": dataclasses.asdict(self.model.task),
            "preprocessing": settings.flatten(self.preprocessing),
        }

    def tensors(self, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """With the model's own weights, unless others are given."""
        return {**(weights or self.model.state_dict()), _TRAINED_ON: self.trained_on}

    def write(self, path: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        files.write_tensors(path, "model", self.tensors(weights), self.header())

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> Self:
        kind = registry.model_named(header["model"])
        config = registry.configure(kind.default_config, header["config"])
        settings.require_known(header["config"], registry.setting_names(config), header["model"])
        task = settings.override(
            Task(header["task"]["input_shape"], header["task"]["classes"]), header["task"]
        )
        with torch.random.fork_rng(devices=[]):  # initialising must not use up the caller's seed
            model = kind(config, task)
        model.load_state_dict({name: t for name, t in tensors.items() if name != _TRAINED_ON})
        plain = Preprocessing(task.input_shape, task.input_shape[1:])
        preprocessing = settings.override(plain, header["preprocessing"])
        return cls(model.eval(), preprocessing, tensors[_TRAINED_ON])

    @classmethod
    def read(cls, run: Source) -> Self:
        """From a run's folder or its `model.safetensors`, on the CPU."""
        path = Path(run).expanduser()
        if path.is_dir():
            path /= folder.MODEL
        if not path.is_file():
            below = [str(each.parent) for each in sorted(path.parent.glob(f"*/{path.name}"))]
            raise CapskitError(
                f"There is no checkpoint at {path}. Give a folder that `capskit train` wrote, or "
                f"its {folder.MODEL}." + (f" There are runs in {some(below, 3)}." if below else "")
            )
        tensors, header = files.read_tensors(path, "model")
        with files.understanding(path):
            checkpoint = cls.restore(tensors, header)
        if checkpoint.model.unfinished:
            log.warning(
                "%s was stopped before its last step, which fits its clusters or thresholds. "
                "Finish it with --resume.",
                run,
            )
        return checkpoint


def load(run: Source) -> Model:
    """The model of a run's folder or `model.safetensors`, on the CPU and in eval mode.

    `model.classes` names the columns of `model(images).scores`.
    """
    return Checkpoint.read(run).model
