"""Writing files so that a crash loses nothing and nobody else's work is overwritten."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bitkiln.errors import InputError

_PARTIAL = ".bitkiln-partial"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step: a reader sees the old content or the new, never a part."""
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_manifest(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The JSON file that marks a folder as a stored `kind`, of at most this format version."""
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        found, stored = manifest["kind"], int(manifest["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path.parent} is not a bitkiln {kind}: {path.name} is missing or damaged."
        ) from None
    if found != kind:
        raise InputError(f"{path.parent} holds a {found}, not a {kind}.")
    if stored > version:
        raise InputError(
            f"{path.parent} has {kind} format {stored}, but this bitkiln reads up to {version}. "
            "Upgrade bitkiln."
        )
    return manifest


def claim_folder(folder: Path, manifest_name: str) -> bool:
    """Make an output folder. True if it holds `manifest_name` already; refuse a stranger's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    names = {entry.name for entry in folder.iterdir() if not entry.name.endswith(_PARTIAL)}
    if names and manifest_name not in names:
        raise InputError(f"{folder} holds other files. Name a new or empty folder with --out.")
    return bool(names)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep a second process out of `folder`. The lock ends with its holder, however that ends."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / f".lock{_PARTIAL}", timeout=0):
            yield
    except Timeout:
        raise InputError(
            f"Another bitkiln is writing to {folder}. Wait for it, or use another --out."
        ) from None
