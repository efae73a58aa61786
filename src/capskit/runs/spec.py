"""Every decision of a run, as one value that is saved with it."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.data.readers.reading import ReadOptions
from capskit.models.blueprint import Blueprint
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget


@dataclass(frozen=True, eq=False)
class RunSpec:
    blueprint: Blueprint  # the model's settings, its task and its fitted input
    recipe: Recipe
    budget: Budget
    seed: int
    reading: ReadOptions
    data_digest: str  # by which a resumed run knows its data again
    # By split, the places of its examples in the data. They are saved, and not found again, so that
    # a run that is resumed by another release or on another machine still holds out the same ones.
    rows: Mapping[str, Tensor]

    def as_json(self) -> dict[str, Any]:
        """All but the `rows`."""
        return {
            **self.blueprint.as_json(),
            "recipe": settings.flatten(self.recipe),
            "budget": dataclasses.asdict(self.budget),
            "seed": self.seed,
            "reading": self.reading.given(),
            "data_digest": self.data_digest,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], rows: Mapping[str, Tensor]) -> Self:
        return cls(
            Blueprint.from_json(saved),
            settings.override(Recipe(), saved["recipe"]),
            Budget(**saved["budget"]),
            saved["seed"],
            ReadOptions(**saved["reading"]),
            saved["data_digest"],
            rows,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process finds the config by name, as a plug-in's classes may not pickle."""
        return self.from_json, (self.as_json(), self.rows)

    def choices(self) -> dict[str, Any]:
        """What the user can choose and cannot change later, by the names of the options."""
        saved = self.as_json()
        chosen = {"model": saved["model"], "seed": self.seed}
        return chosen | saved["config"] | saved["recipe"] | self.reading.choices()


def require_unchanged(
    place: object, began: Mapping[str, object], asked: Mapping[str, object], remedy: str
) -> None:
    """The one check of whatever is resumed. In `asked`, None leaves a choice as it began."""
    for name, value in asked.items():
        if value is not None and _spelling(value) != _spelling(before := began.get(name)):
            began_with = f"without {name}" if before is None else f"with {name} {before}"
            raise CapskitError(
                f"{place} began {began_with}, and cannot be resumed with {value}. {remedy}"
            )


def _spelling(value: object) -> str:
    """Alike for a value from Python, from JSON and from the command line."""
    if isinstance(value, Mapping):
        return str(sorted((name, _spelling(each)) for name, each in value.items()))
    return re.sub(r"[][()' ]|,\)", "", str(value))
