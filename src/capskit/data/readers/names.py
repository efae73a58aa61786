"""What the name of a file, a folder, a column or an array says, and when two names are one."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence

_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif")
_LOSSLESS_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm")
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")
_RECORDING_SUFFIXES = (".mat", ".npy", ".npz", ".csv", ".tsv", ".parquet", ".xlsx")
MASK = re.compile(r"(?i)(.*)[-_](masks?|seg|segmentation|gt)(_\d+)?\.\w+")  # and its image's stem
SPLIT_WORDS = {
    "train": {"train", "training", "trainset"},
    "test": {"test", "testing", "testset", "t10k"},
    "validation": {"val", "valid", "validation", "validate", "valset", "dev", "eval"},
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_PHOTO_SUFFIXES + _LOSSLESS_SUFFIXES)


def is_among_images(name: str) -> bool:
    """As opposed to masks and previews."""
    return is_image_name(name) and bool({"images", "jpegimages"} & set(name.lower().split("/")))


def is_unread_photo(name: str) -> bool:
    return name.lower().endswith(_UNREAD_SUFFIXES)


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(_AUDIO_SUFFIXES)


def is_recording_name(name: str) -> bool:
    """Whether the file could hold the steps of one signal as numbers."""
    return name.lower().endswith(_RECORDING_SUFFIXES)


def is_media_name(name: str) -> bool:
    return is_image_name(name) or is_audio_name(name)


def is_identifier_name(name: str) -> bool:
    is_person = re.fullmatch("(patient|subject|speaker)(id)?", name_key(name))
    return bool(is_person) or words_of(name)[-1:] in (["id"], ["ids"])


def words_of(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def name_key(name: str) -> str:
    """A column's name, regardless of case, Unicode form, spaces and underscores."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_:#]|(?<!\d)[.]|(?<=[^\W\d])-(?=\D)", "", folded)


def named_split(name: str) -> str | None:
    words = set(words_of(name))
    return next((it for it in ("test", "validation", "train") if SPLIT_WORDS[it] & words), None)


def split_of(name: str) -> str:
    return named_split(name) or "train"


def stem_of(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def endings(path: str) -> list[str]:
    """`path`, and then what is left of it as each of its leading folders is dropped."""
    parts = path.replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def splits_by_folder(names: Sequence[str]) -> list[str | None]:
    """A folder that holds all the files says nothing of their splits."""
    places = [tuple(name.split("/")[:-1]) for name in names]
    shared = len(posixpath.commonprefix(places))
    splits = {each: next(filter(None, map(named_split, each[shared:])), None) for each in {*places}}
    return [splits[place] for place in places]


def splits_of_listings(names: Sequence[str]) -> dict[str, str | None]:
    """For files that list examples, by their names or else their folders. A lone one has none."""
    if len(names) == 1:
        return dict.fromkeys(names)
    by_folder = zip(names, splits_by_folder(names), strict=True)
    return {name: named_split(posixpath.basename(name)) or split for name, split in by_folder}


def uppermost(names: Sequence[str]) -> list[str]:
    depth = min((name.count("/") for name in names), default=0)
    return [name for name in names if name.count("/") == depth]
