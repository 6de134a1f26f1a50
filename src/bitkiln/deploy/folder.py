"""The folder that `build` writes. Its manifest lists every file, so nobody's work is replaced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from bitkiln.errors import InputError
from bitkiln.files import claim_folder, read_manifest, sole_writer, write_atomically, write_json

MANIFEST = "build.json"
KIND = "build"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Identity:
    """`design` is a digest of what shapes the circuit, and `stimulus` of its golden inputs."""

    target: str
    design: str
    stimulus: str


@dataclass(frozen=True)
class Manifest:
    """`files` has each path's SHA-256, and `replaced` those from before an interrupted build."""

    identity: Identity
    files: Mapping[str, str]
    replaced: Mapping[str, str] | None = None

    def check_design(self, folder: Path, wanted: Identity) -> None:
        if (self.identity.target, self.identity.design) != (wanted.target, wanted.design):
            other = self.identity.target != wanted.target
            held = f"a build for --to {self.identity.target}" if other else "a different design"
            raise InputError(
                f"{folder} holds {held}. Use the settings that built it, or another --out."
            )

    def changed(self, folder: Path) -> list[str]:
        """The files that were edited or removed since they were written."""
        return [name for name, digest in self.files.items() if _digest(folder / name) != digest]


def read(folder: Path) -> Manifest | None:
    if not (folder / MANIFEST).exists():
        return None
    stored = read_manifest(folder / MANIFEST, KIND, FORMAT_VERSION)
    try:
        identity = Identity(stored["target"], stored["design"], stored["stimulus"])
        manifest = Manifest(identity, dict(stored["files"]), stored.get("replaced"))
        for name in {**manifest.files, **(manifest.replaced or {})}:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(name)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} is damaged. Build into another --out.") from None
    return manifest


def check(folder: Path, identity: Identity) -> Manifest | None:
    """Refuse a folder that this build may not replace. Nothing is made."""
    if not (folder.exists() and claim_folder(folder, MANIFEST) and (old := read(folder))):
        return None
    old.check_design(folder, identity)
    if old.identity != identity:
        raise InputError(
            f"{folder} holds this design with another seed, data or learning rate. "
            "Name another folder with --out."
        )
    _refuse_strangers(folder, old, old.files)
    return old


def write(
    folder: Path, identity: Identity, files: Mapping[str, str | bytes], about: Mapping[str, Any]
) -> None:
    """Write `files`, and drop those of an earlier build that are no longer wanted."""
    contents = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
    digests = {name: sha256(content).hexdigest() for name, content in sorted(contents.items())}
    manifest = {"kind": KIND, "format_version": FORMAT_VERSION, **vars(identity), **about}
    manifest["files"] = digests
    claim_folder(folder, MANIFEST)
    with sole_writer(folder):
        old = check(folder, identity) or Manifest(identity, {})
        names = {**(old.replaced or {}), **old.files, **digests}
        _refuse_strangers(folder, old, names)
        present = {name: digest for name in names if (digest := _digest(folder / name))}
        # Until the last write, the manifest owns up to both generations of files.
        write_json(folder / MANIFEST, manifest | {"replaced": present})
        for name in present.keys() - contents.keys():
            (folder / name).unlink()
        for name, content in contents.items():
            if present.get(name) != digests[name]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(folder / name, content)
        write_json(folder / MANIFEST, manifest)


def _refuse_strangers(folder: Path, old: Manifest, names: Mapping[str, str]) -> None:
    for name in names:
        ours = (None, old.files.get(name), (old.replaced or {}).get(name))
        if _digest(folder / name) not in ours:
            what = "was edited" if name in old.files else "was not written by bitkiln"
            raise InputError(
                f"{folder / name} {what}, and this build would replace it. "
                "Move it away, or name another folder with --out."
            )


def _digest(path: Path) -> str | None:
    try:
        return sha256(path.read_bytes()).hexdigest()
    except FileNotFoundError:
        return None
    except (IsADirectoryError, NotADirectoryError):
        return "something else is in the way"
