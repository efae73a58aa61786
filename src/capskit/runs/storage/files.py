"""Versioned safetensors files, written so that a crash leaves the old one or the new one."""

import collections
import contextlib
import io
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.registry import NotRegisteredError
from capskit.runs import processes
from capskit.runs.storage import migrate

FORMAT_VERSION = 2
_KEY = "capskit"  # one key, since safetensors orders several differently from run to run
RESUME = "resume.safetensors"


def write_atomically(path: Path, content: bytes, advice: str = "") -> None:
    """Of several processes, only the first writes."""
    if processes.rank():
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with writing(path, advice), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with writing(path, advice):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_picture(path: Path, image: Image.Image, advice: str = "") -> None:
    image.save(content := io.BytesIO(), "png", compress_level=3)
    write_atomically(path, content.getvalue(), advice)


@contextlib.contextmanager
def writing(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not advice and os.path.exists(path.parent / RESUME):
            advice = f"The last checkpoint is intact; go on with {option('resume', True)}."
        raise CapskitError(
            f"Could not write {path}: {error.strerror or error}. {advice or 'Nothing is saved.'}"
        ) from error


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CapskitError(f"Could not read {path}: {error.strerror or error}.") from error


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    dense = _unshared(tensors)
    stamp = {"format_version": FORMAT_VERSION, "kind": kind, "crc32": checksum(dense)}
    write_atomically(path, safetensors.torch.save(dense, {_KEY: json.dumps({**stamp, **header})}))


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do. Only those are copied."""
    users = collections.Counter(each.untyped_storage().data_ptr() for each in tensors.values())
    tied = {name: users[each.untyped_storage().data_ptr()] > 1 for name, each in tensors.items()}
    return {it: tensors[it].detach().to("cpu", copy=tied[it]).contiguous() for it in tensors}


def checksum(tensors: Mapping[str, Tensor]) -> int:
    """safetensors notices a wrong length, but not a copy that is padded with zeros."""
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return value


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the header."""
    try:
        with reading(path):  # safetensors itself opens only paths that are UTF-8
            tensors = safetensors.torch.load(content := path.read_bytes())
    except safetensors.SafetensorError as error:
        raise CapskitError(
            f"{path} is truncated, damaged or no safetensors file ({error}). {_advice(kind)}"
        ) from error
    index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if (text := (index.get("__metadata__") or {}).get(_KEY)) is None:
        raise CapskitError(f"{path} was not written by capskit: it describes no model.")
    with parsing(path):
        header = json.loads(text)
    version = version_of(path, header)
    if (found := header.get("kind")) != kind:
        raise CapskitError(f"{path} is a {found} file, not a {kind} file. Give the run's folder.")
    if header.get("crc32") != checksum(tensors):
        raise CapskitError(
            f"{path} is damaged: its tensors do not match its checksum. {_advice(kind)}"
        )
    if version == FORMAT_VERSION:
        return tensors, header
    with parsing(path):
        return migrate.upgraded(kind, tensors, header)


def version_of(path: Path, header: Mapping[str, Any]) -> int:
    with parsing(path):
        version = int(header["format_version"])
    if version > FORMAT_VERSION:
        raise CapskitError(
            f"{path} has format version {version}, which is newer than this capskit reads "
            f"({FORMAT_VERSION}). Upgrade capskit."
        )
    return version


def _advice(kind: str) -> str:
    remedy = f", or start from the model with {option('init')}" if kind == "resume" else ""
    return f"Copy it again{remedy}."


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong while a file's content is interpreted into one clear error."""
    try:
        yield
    except NotRegisteredError as error:
        raise CapskitError(f"{path} needs a plug-in, or a newer capskit: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CapskitError(
            f"{path} is damaged, or from a newer capskit: {' '.join(detail.split())[:300]}"
        ) from error


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
