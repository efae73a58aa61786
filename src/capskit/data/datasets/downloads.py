"""Files of public data sets: downloaded once, checked, and kept under `CAPSKIT_DATA`."""

import hashlib
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from capskit.core.errors import CapskitError
from capskit.data.readers import binary
from capskit.data.store import cache_folder

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Download:
    name: str
    addresses: tuple[str, ...]  # tried in turn; each serves every file with `.gz` added
    # SHA-256 or MD5 by file name, of the unpacked bytes: mirrors compress a file differently.
    sums: Mapping[str, str]
    packed_sums: bool = False  # of the bytes as served, where only that sum is published


def fetch(download: Download) -> list[Path]:
    """The checked files, in the order of `download.sums`."""
    return [_cached(download, name) or _download(download, name) for name in download.sums]


def _is_intact(path: Path, download: Download, name: str) -> bool:
    expected = download.sums[name]
    try:
        with path.open("rb") if download.packed_sums else binary.open_unpacked(path) as file:
            digest = hashlib.new("md5" if len(expected) == 32 else "sha256", usedforsecurity=False)
            while piece := file.read(1 << 20):
                digest.update(piece)
    except binary.DAMAGE:
        return False
    return digest.hexdigest() == expected


def _cached(download: Download, name: str) -> Path | None:
    folder = cache_folder() / download.name
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    present = [folder / spelling for spelling in spellings if (folder / spelling).is_file()]
    for path in present:
        if _is_intact(path, download, name):
            return path
    if present:  # not replaced unasked: the user may have put it there
        raise CapskitError(
            f"{present[0]} is damaged or is not the file of {download.name}: its checksum differs. "
            "Delete it to download it again, or give its folder as the data to use it as it is."
        )
    return None


def _download(download: Download, name: str) -> Path:
    import pooch

    folder = cache_folder() / download.name
    folder.mkdir(parents=True, exist_ok=True)
    partial, failures = folder / f".{name}.{os.getpid()}.part", []
    for address in download.addresses:
        url = f"{address}{name}.gz"
        log.info("Downloading %s", url)
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=1 << 16)(url, partial, None)
            if _is_intact(partial, download, name):
                return partial.replace(folder / f"{name}.gz")
            failures.append(f"{url}: wrong checksum")
        except OSError as error:  # the errors of requests are OSErrors too
            status = getattr(getattr(error, "response", None), "status_code", None)
            reason = f"HTTP {status}" if status else error.strerror or type(error).__name__
            failures.append(f"{url}: {reason}")
        finally:
            partial.unlink(missing_ok=True)
    raise CapskitError(
        f"Could not download {download.name} ({'; '.join(failures)}). Get these files from "
        f"{download.addresses[0]} and put them in {folder}: "
        f"{', '.join(f'{each}.gz' for each in download.sums)}. CAPSKIT_DATA moves that cache."
    )
