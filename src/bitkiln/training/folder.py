"""A run's folder. `run.json` is written first to claim it, and again last to complete it."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitkiln.errors import InputError
from bitkiln.files import claim_folder, read_manifest, sole_writer, write_atomically, write_json
from bitkiln.training import progress
from bitkiln.training.experiment import Experiment
from bitkiln.training.model import Model
from bitkiln.training.progress import StageProgress
from bitkiln.training.results import Run, StageResult
from bitkiln.training.weight_files import RUN_WEIGHTS, to_safetensors

FORMAT_VERSION = 1
MANIFEST = "run.json"
_CHECKPOINT = "checkpoint.safetensors"
_LEFTOVERS = f".{'[0-9a-f]' * 32}.bitkiln-partial"  # of a writer that was killed


class RunFolder:
    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key = path, key
        self._header = {"kind": "run", "format_version": FORMAT_VERSION, "key": key}

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[Run | list[StageProgress]]:
        """When resuming, the finished run or the last checkpoint; otherwise no progress."""
        self._own_manifest()  # before a lock file appears in a stranger's folder
        with sole_writer(self.path):
            yield self._found(resume)

    def _own_manifest(self) -> dict[str, Any] | None:
        if not claim_folder(self.path, MANIFEST):
            return None
        try:
            manifest = read_manifest(self.path / MANIFEST, "run", FORMAT_VERSION)
        except InputError as error:
            raise InputError(f"{error} Name another folder with --out.") from None
        if manifest.get("key") != self._key:
            raise InputError(
                f"{self.path} holds a run with other settings or data. Use another --out."
            )
        return manifest

    def _found(self, resume: bool) -> Run | list[StageProgress]:
        manifest = self._own_manifest()
        for leftover in self.path.glob(_LEFTOVERS):
            leftover.unlink()
        if manifest is None:
            write_json(self.path / MANIFEST, self._header | {"finished": False})
            return []
        checkpoint = self.path / _CHECKPOINT
        if manifest.get("finished"):
            return load_run(self.path) if resume else []
        if not checkpoint.exists():
            return []
        if not resume:
            raise InputError(f"{self.path} holds an interrupted run. Add --resume to continue it.")
        history = progress.from_bytes(checkpoint.read_bytes(), self._key)
        if history is None:
            raise InputError(f"{checkpoint} is damaged or another run's. Delete it to start again.")
        return history

    def checkpoint(self, history: list[StageProgress]) -> None:
        write_atomically(self.path / _CHECKPOINT, progress.to_bytes(history, self._key))

    def finish(self, run: Run) -> Run:
        rows, table = run.curve_rows(), io.StringIO()
        columns = list({key: None for row in rows for key in row})
        writer = csv.DictWriter(table, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path / RUN_WEIGHTS, to_safetensors(run))
        # Users open and edit these two, and a repeated run would write the same again.
        texts = {"curves.csv": table.getvalue(), "experiment.toml": run.experiment.to_toml()}
        for name, text in texts.items():
            if not (self.path / name).exists():
                write_atomically(self.path / name, text)
        content = {
            "finished": True,
            **{k: v for k, v in run.summary().items() if k not in ("stages", "folder")},
            "experiment": run.experiment.model_dump(mode="json", exclude_unset=True),
            "stages": [stage.to_json() for stage in run.stages],
            "model": run.model.to_json(),
        }
        write_json(self.path / MANIFEST, self._header | content)
        (self.path / _CHECKPOINT).unlink(missing_ok=True)
        return replace(run, folder=self.path)


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open a stored run. This executes none of its rule's code."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    path = Path(folder)
    manifest: dict[str, Any] = read_manifest(path / MANIFEST, "run", FORMAT_VERSION)
    if not manifest.get("finished"):
        raise InputError(f"The run in {path} did not finish. Continue it with train --resume.")
    try:
        weights = load((path / RUN_WEIGHTS).read_bytes())
        run = Run(
            Experiment.model_validate(manifest["experiment"]),
            tuple(StageResult.from_json(stage) for stage in manifest["stages"]),
            weights,
            Model.from_json(manifest["model"], weights),
            path,
        )
        if run.stages and run.weights_sha256 == manifest["weights_sha256"]:
            return run
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is damaged: {MANIFEST} or {RUN_WEIGHTS} changed. Train it again.")
