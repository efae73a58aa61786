"""Files of public data sets: downloaded once, checked, and kept under `CAPSKIT_DATA`."""

import hashlib
import logging
import os
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock

from capskit.core.errors import CapskitError
from capskit.data.readers.tree import DAMAGED_PACKING, unpacked
from capskit.data.store import cache_folder

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS, _SECONDS_PER_REPORT = 20, 3
_PAUSES = (0, 0.5, 2)  # in seconds, before each attempt


@dataclass(frozen=True)
class Download:
    name: str
    addresses: tuple[str, ...]  # tried in turn; each serves every file with `.gz` added
    # SHA-256 or MD5 by file name, of the unpacked bytes: mirrors compress a file differently.
    sums: Mapping[str, str]
    packed_sums: bool = False  # of the bytes as served, where only that sum is published


def fetch(download: Download) -> list[Path]:
    """The checked files, in the order of `download.sums`."""
    if all(cached := [_cached(download, name) for name in download.sums]):
        return list(filter(None, cached))  # without a lock, as the cache may be read-only
    (folder := cache_folder() / download.name).mkdir(parents=True, exist_ok=True)
    # Of several processes, as under torchrun, one downloads and the others wait for it.
    with filelock.FileLock(folder.with_name(f".{download.name}.lock")):
        return [_cached(download, name) or _download(download, name) for name in download.sums]


def _is_intact(path: Path, download: Download, name: str) -> bool:
    expected = download.sums[name]
    try:
        if download.packed_sums and path.name == f"{name}.gz" and tarfile.is_tarfile(path):
            with path.open("rb") as start:
                if start.read(2) != b"\x1f\x8b":
                    return True  # a browser unpacked it; its reader checks the rest
        with path.open("rb") as stored:
            file = stored if download.packed_sums else unpacked(stored)
            digest = hashlib.new("md5" if len(expected) == 32 else "sha256", usedforsecurity=False)
            while piece := file.read(1 << 20):
                digest.update(piece)
    except DAMAGED_PACKING:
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


class _Progress:
    """What pooch asks of a progress bar, as a line in the log every few seconds."""

    def __init__(self) -> None:
        self.total, self.done, self.reported = 0, 0, time.monotonic()

    def update(self, count: int) -> None:
        self.done += count
        if time.monotonic() - self.reported >= _SECONDS_PER_REPORT:
            self.reported = time.monotonic()
            whole = f" of {self.total / 1e6:,.1f}" if self.total else ""
            log.info("Downloaded %.1f%s MB.", self.done / 1e6, whole)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _download(download: Download, name: str) -> Path:
    import pooch

    folder = cache_folder() / download.name
    partial, failures = folder / f".{name}.{os.getpid()}.part", dict[str, str]()
    waiting = [f"{address}{name}.gz" for address in download.addresses]
    for pause in _PAUSES:
        time.sleep(pause if waiting else 0)
        for url in list(waiting):
            log.info("Downloading %s", url)
            get = pooch.HTTPDownloader(_Progress(), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)
            try:
                get(url, partial, None)
                if _is_intact(partial, download, name):
                    return partial.replace(folder / f"{name}.gz")
                failures[url] = "wrong checksum"
            except OSError as error:  # the errors of requests are OSErrors too
                status = getattr(getattr(error, "response", None), "status_code", None)
                reason = error.strerror or type(error).__name__
                failures[url] = f"HTTP {status}" if status else reason
                if status in (403, 404, 410):  # these will not pass
                    waiting.remove(url)
            finally:
                partial.unlink(missing_ok=True)
    reasons = "; ".join(f"{url}: {reason}" for url, reason in failures.items())
    raise CapskitError(
        f"Could not download {download.name} ({reasons}). Get these files from "
        f"{download.addresses[0]} and put them in {folder}: "
        f"{', '.join(f'{each}.gz' for each in download.sums)}. CAPSKIT_DATA moves that cache."
    )
