"""Which examples a run trains on, and which it validates on."""

import hashlib
import logging

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out, shuffled
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.runs.evaluate import require_kind

log = logging.getLogger(__name__)


def usable_splits(kind: type[Model], splits: Splits) -> Splits:
    """Those that a model can train and be scored on."""
    require_kind(kind, splits["train"])
    if kind.learns != "classes":
        return splits
    if not splits["train"].classes:
        raise CapskitError(
            "The data has no training labels. Put images in a folder for each class, list them "
            "with their labels in a CSV file, or add an array or IDX file with `labels` in its "
            "name; or use a model that needs none: --model scae or parts."
        )
    for name in (name for name, each in splits.items() if not each.classes):
        log.warning("Skipped the %s split: it has no labels.", name)
    return {name: each for name, each in splits.items() if each.classes}


def training_and_validation(
    kind: type[Model], splits: Splits, recipe: Recipe, seed: int
) -> tuple[Examples, Examples]:
    if "validation" in splits:
        given = splits["validation"]  # shuffled, as a short run scores only the first examples
        return splits["train"], shuffled(given, seed)
    sizes = recipe.validation, recipe.max_validation
    return hold_out(splits["train"], *sizes, seed, stratified=kind.learns == "classes")


def digest_of(kind: type[Model], splits: Splits) -> str:
    """By which a resumed run knows its data again."""
    digest = hashlib.sha256()
    for examples in (splits[name] for name in ("train", "validation") if name in splits):
        examples = examples if kind.learns == "classes" else examples.unlabelled()
        digest.update(repr((examples.classes, (len(examples), *examples.shape))).encode())
        digest.update("\n".join(examples.words).encode(errors="replace"))
        for piece in examples.pieces():
            digest.update(piece.contiguous().numpy().data)
        digest.update(examples.labels.contiguous().numpy().data)
    return digest.hexdigest()
