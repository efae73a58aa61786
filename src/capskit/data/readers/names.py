"""What the name of a file, a folder, a column or an array says, and when two names are one."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence

_IMAGE_SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
)
_IMAGE_SUFFIXES += (".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm")
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")
SPLIT_WORDS = {
    "train": {"train", "training", "trainset"},
    "test": {"test", "testing", "testset", "t10k"},
    "validation": {"val", "valid", "validation", "validate", "valset", "dev", "eval"},
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_unread_photo(name: str) -> bool:
    return name.lower().endswith(_UNREAD_SUFFIXES)


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(_AUDIO_SUFFIXES)


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_audio_name(name)


def is_identifier_name(name: str) -> bool:
    is_person = re.fullmatch("(patient|subject|speaker)(id)?", name_key(name))
    return bool(is_person) or words_of(name)[-1:] in (["id"], ["ids"])


def words_of(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def name_key(name: str) -> str:
    """A column's name, regardless of case, Unicode form, spaces and underscores."""
    return re.sub(
        r"[\s_:#]|(?<!\d)[.]|(?<=[^\W\d])-(?=\D)",
        "",
        unicodedata.normalize("NFKC", name).casefold(),
    )


def named_split(name: str) -> str | None:
    words = set(words_of(name))
    return next(
        (each for each in ("test", "validation", "train") if SPLIT_WORDS[each] & words), None
    )


def split_of(name: str) -> str:
    return named_split(name) or "train"


def stem_of(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def endings(path: str) -> list[str]:
    """`path`, and then what is left of it as each of its leading folders is dropped."""
    parts = path.replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def kinship(first: str, second: str) -> tuple[int, int]:
    """Greater for files that lie closer together, or in folders of the same names."""
    places = [name.split("/")[:-1] for name in (first, second)]
    return len(posixpath.commonprefix(places)), len(set(places[0]) & set(places[1]))


def splits_by_folder(names: Sequence[str]) -> list[str | None]:
    """A folder that holds all the files says nothing of their splits."""
    places = [tuple(name.split("/")[:-1]) for name in names]
    shared = len(posixpath.commonprefix(places))
    splits = {each: next(filter(None, map(named_split, each[shared:])), None) for each in {*places}}
    return [splits[place] for place in places]


def closest(names: Sequence[str], source: str, wanted: str) -> list[str]:
    """Of files that go by the name `wanted`, those whose folders are most like `source`'s."""

    def closeness(name: str) -> tuple[int, ...]:
        among_images = bool({"images", "jpegimages"} & set(name.lower().split("/")))
        return *kinship(name, source), posixpath.basename(name) == wanted, among_images

    names = [name for name in names if len(set(splits_by_folder([name, source])) - {None}) < 2]
    best = max(map(closeness, names), default=())
    return [name for name in names if closeness(name) == best]
