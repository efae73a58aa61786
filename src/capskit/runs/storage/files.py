"""Versioned safetensors files, written so that a crash leaves the old one or the new one."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.runs import processes

FORMAT_VERSION = 1
_KEY = "capskit"  # one key, since safetensors orders several differently from run to run
_RESUME = "Any earlier checkpoint is intact; put that right, then go on with --resume."


def write_atomically(path: Path, content: bytes, way_out: str = _RESUME) -> None:
    """Of several processes, only the first writes."""
    if processes.rank():
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with writing(path, way_out), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with writing(path, way_out):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path, way_out: str = _RESUME) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CapskitError(
            f"Could not write {path}: {error.strerror or error}. {way_out}"
        ) from error


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    stamp = {"format_version": FORMAT_VERSION, "kind": kind, "crc32": _checksum(dense)}
    write_atomically(path, safetensors.torch.save(dense, {_KEY: json.dumps({**stamp, **header})}))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    """safetensors notices a wrong length, but not a copy that is padded with zeros."""
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return value


def read_header(path: Path, kind: str) -> dict[str, Any]:
    with _opened(path, kind) as (_, header):
        return header


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the header."""
    with _opened(path, kind) as (file, header):
        # Copies, so that nothing stays mapped to a file that may be replaced.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if header.get("crc32") != _checksum(tensors):
        raise CapskitError(
            f"{path} is damaged: its tensors do not match its checksum. {_way_out(kind)}"
        )
    return tensors, header


@contextlib.contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file, _checked_header(path, kind, (file.metadata() or {}).get(_KEY))
    except safetensors.SafetensorError as error:
        raise CapskitError(
            f"{path} is truncated, damaged or no safetensors file ({error}). {_way_out(kind)}"
        ) from error


def _checked_header(path: Path, kind: str, text: str | None) -> dict[str, Any]:
    if text is None:
        raise CapskitError(f"{path} was not written by capskit: it describes no model.")
    with understanding(path):
        header = json.loads(text)
        version, found = int(header["format_version"]), header.get("kind")
    if version > FORMAT_VERSION:
        raise CapskitError(
            f"{path} has format version {version}, which is newer than this capskit reads "
            f"({FORMAT_VERSION}). Upgrade capskit."
        )
    if found != kind:
        raise CapskitError(f"{path} is a {found} file, not a {kind} file. Give the run's folder.")
    return header


def _way_out(kind: str) -> str:
    return "Copy it again" + (", or start from the model with --init." if kind == "resume" else ".")


@contextlib.contextmanager
def understanding(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong while a file's content is interpreted into one clear error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CapskitError(
            f"{path} is damaged, or from a newer capskit: {' '.join(detail.split())[:300]}"
        ) from error


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
