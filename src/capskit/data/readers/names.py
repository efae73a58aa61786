"""What the name of a file, a folder or an array says of its split, and when two names are one."""

import re
import unicodedata

SPLIT_WORDS = {
    "train": {"train", "training", "trainset"},
    "test": {"test", "testing", "testset", "t10k"},
    "validation": {"val", "valid", "validation", "validate", "valset", "dev", "eval"},
}


def words_of(name: str) -> set[str]:
    return set(re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def name_key(name: str) -> str:
    """A column's name, regardless of case, Unicode form, spaces and underscores."""
    return re.sub(
        r"[\s_:#]|(?<!\d)[.]|(?<=[^\W\d])-(?=\D)",
        "",
        unicodedata.normalize("NFKC", name).casefold(),
    )


def named_split(name: str) -> str | None:
    words = words_of(name)
    return next(
        (each for each in ("test", "validation", "train") if SPLIT_WORDS[each] & words), None
    )


def split_of(name: str) -> str:
    return named_split(name) or "train"
