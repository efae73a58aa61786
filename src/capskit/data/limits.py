"""Bounds above what people bring, beyond which reading stops at once."""

from capskit.core.errors import CapskitError

CLASSES = 10_000
STEPS = 1_000_000  # of a signal or a text
WORKING_VALUES = 2**24  # pixels or voxels of one input, as the model gets it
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


def require_few_steps(name: object, count: int) -> None:
    if count > STEPS:
        raise CapskitError(
            f"{name} has sequences of {count:,} steps, and the limit is {STEPS:,}. Cut them up."
        )
