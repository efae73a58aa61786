"""All that it takes to build a model again, apart from its weights."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.core.task import Task
from capskit.data import limits
from capskit.inputs import registry
from capskit.inputs.base import Input
from capskit.models import configs
from capskit.models.base import Model
from capskit.models.registry import MODELS


class Blueprint(NamedTuple):
    name: str
    config: Any
    task: Task
    input: Input

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(MODELS.name_of(model), model.config, model.task, model.input)

    def build(self) -> Model:
        model = MODELS.named(self.name)(self.config, self.task)
        model.input = self.input
        return model

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "config": configs.describe(self.config),
            "task": dataclasses.asdict(self.task),
            "input": {"name": registry.name_of(self.input), **dataclasses.asdict(self.input)},
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        name, input_class = saved["model"], registry.INPUTS[saved["input"]["name"]]
        config = configs.configure(MODELS.named(name).default_config, saved["config"])
        configs.require_known(saved["config"], config, (), name)
        fitted = settings.convert("input", saved["input"], input_class)
        if math.prod(fitted.frame) > limits.WORKING_VALUES:
            raise CapskitError(f"its inputs would have over {limits.WORKING_VALUES:,} values.")
        return cls(name, config, settings.convert("task", saved["task"], Task), fitted)
