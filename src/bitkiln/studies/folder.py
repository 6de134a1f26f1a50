"""A folder of studies: one store of runs, and a subfolder for each sweep, search or design."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from bitkiln.errors import InputError
from bitkiln.files import claim_folder, read_manifest, write_atomically, write_json
from bitkiln.studies.store import Store
from bitkiln.training.experiment import Experiment
from bitkiln.training.results import json_safe
from bitkiln.training.run import default_folder

FORMAT_VERSION = 1
MANIFEST = "studies.json"
REPORT_FILE = "report.html"
KINDS = ("design", "search", "sweep")
_LEDGER = ".written.json"

Place = str | os.PathLike[str]


def open_store(out: Place | None, experiment: Experiment) -> Store:
    root = default_folder(experiment, "studies") if out is None else Path(out)
    if claim_folder(root, MANIFEST):
        read_manifest(root / MANIFEST, "folder of studies", FORMAT_VERSION)
    else:
        write_json(root / MANIFEST, {"kind": "folder of studies", "format_version": FORMAT_VERSION})
    store = Store(root)
    store.create()
    return store


def study_folder(store: Store, kind: str, identity: Any) -> Path:
    """Named after what the study asks, so that no study replaces another's answer."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return store.path.parent / f"{kind}-{digest[:8]}"


def write_study(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    header = {"kind": kind, "format_version": FORMAT_VERSION}
    write_json(folder / f"{kind}.json", header | json_safe(dict(content)))


def find_study(place: Place, kinds: tuple[str, ...] = KINDS) -> tuple[Path, str, dict[str, Any]]:
    """The study in a subfolder, or the latest of several: its path, kind and content."""
    folder = Path(place)
    found = [path for kind in kinds if (path := folder / f"{kind}.json").is_file()]
    if not found and (folder / MANIFEST).is_file():
        read_manifest(folder / MANIFEST, "folder of studies", FORMAT_VERSION)
        every = [path for kind in kinds for path in folder.glob(f"{kind}-*/{kind}.json")]
        found = sorted(every, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    if not found:
        raise InputError(
            f"{folder} holds no stored {'results' if kinds[1:] else kinds[0]}. Name the folder "
            "that the command printed; if it was interrupted, run it again."
        )
    path = found[0]
    return path.parent, path.stem, read_manifest(path, path.stem, FORMAT_VERSION)


def write_own(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """Write files, and replace only what an earlier call wrote and nobody has edited since."""
    contents = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".ledger.bitkiln-partial"):
        ledger = _ledger(folder)
        for name, content in contents.items():
            path, digests = folder / name, [hashlib.sha256(content).hexdigest()]
            if path.exists():
                present = hashlib.sha256(path.read_bytes()).hexdigest()
                if present not in (*digests, *ledger.get(name, ())):
                    what = "was edited" if name in ledger else "was not written by bitkiln"
                    raise InputError(f"{path} {what}. Move it away, then run this again.")
                digests.append(present)  # still ours if this call is killed half way
            ledger[name] = digests
        write_json(folder / _LEDGER, {"kind": "ledger", "format_version": 1, "files": ledger})
        for name, content in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, content)


def _ledger(folder: Path) -> dict[str, list[str]]:
    if not (folder / _LEDGER).exists():
        return {}
    return dict(read_manifest(folder / _LEDGER, "ledger", 1)["files"])
