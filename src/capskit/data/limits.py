"""Bounds above what people bring, beyond which reading stops at once."""

from capskit.core.errors import CapskitError, option
from capskit.core.memory import memory_limit

CLASSES = 10_000
STEPS = 1_000_000  # of a signal or a text
WORKING_VALUES = 2**24  # pixels or voxels of one input, as the model gets it
COLUMNS = 250_000  # of a table; a colour image of 256x256 fits in a row
LINE_BYTES = 2**25
_EXPANSION, _ALWAYS_UNPACKED = 100, 2**31


def require_modest_expansion(name: object, packed: int, unpacked: int) -> None:
    if unpacked > _ALWAYS_UNPACKED + _EXPANSION * packed:
        raise CapskitError(
            f"{name} would unpack to {unpacked / 1e9:,.1f} GB, over {_EXPANSION} times its size. "
            "If that is intended, unpack it or save it uncompressed."
        )


def require_few_classes(name: object, count: int) -> None:
    if count > CLASSES:
        raise CapskitError(
            f"{name} has {count:,} different labels, and the limit is {CLASSES:,}. Are those "
            "identifiers or measurements?"
        )


def require_few_columns(name: object, count: int) -> None:
    if count > COLUMNS:
        raise CapskitError(
            f"{name} has a row of {count:,} cells, and the limit is {COLUMNS:,}. Save such wide "
            "data as arrays in an .npz file."
        )


def require_few_steps(name: object, count: int) -> None:
    if count > STEPS:
        raise CapskitError(
            f"{name} has sequences of {count:,} steps, and the limit is {STEPS:,}. Train on "
            f"pieces of them, with {option('window')}."
        )


def require_memory(subject: str, needed: float, advice: str) -> None:
    if needed > (room := memory_limit()):
        raise CapskitError(
            f"{subject} would need over {needed / 1e9:,.1f} GB, where there are "
            f"{room / 1e9:,.1f} GB. {advice}"
        )
