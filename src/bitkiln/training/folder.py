"""A run's folder. `run.json` is written first to claim it, and again last to complete it."""

import csv
import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from bitkiln.errors import InputError
from bitkiln.files import claim_folder, read_manifest, write_atomically, write_json
from bitkiln.training import progress
from bitkiln.training.experiment import Experiment
from bitkiln.training.model import Model
from bitkiln.training.progress import StageProgress
from bitkiln.training.results import Run, StageResult

FORMAT_VERSION = 1
MANIFEST = "run.json"
_WEIGHTS = "weights.safetensors"
_CHECKPOINT = "checkpoint.safetensors"


class RunFolder:
    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        self._header = {"kind": "run", "format_version": FORMAT_VERSION, "key": key}

    def claim(self, resume: bool) -> Run | list[StageProgress]:
        """When resuming, the finished run or the last checkpoint; otherwise no progress."""
        if not claim_folder(self.path, MANIFEST):
            write_json(self.path / MANIFEST, self._header | {"finished": False})
            return []
        manifest = read_manifest(self.path / MANIFEST, "run", FORMAT_VERSION)
        if manifest.get("key") != self._header["key"]:
            raise InputError(
                f"{self.path} holds a run with other settings or data. Use another --out."
            )
        checkpoint = self.path / _CHECKPOINT
        if manifest.get("finished"):
            return load_run(self.path) if resume else []
        if not checkpoint.exists():
            return []
        if not resume:
            raise InputError(f"{self.path} holds an interrupted run. Add --resume to continue it.")
        try:
            return progress.from_bytes(checkpoint.read_bytes())
        except Exception:  # safetensors has an error class of its own
            raise InputError(f"{checkpoint} is damaged. Delete it to start again.") from None

    def checkpoint(self, history: list[StageProgress]) -> None:
        write_atomically(self.path / _CHECKPOINT, progress.to_bytes(history))

    def finish(self, run: Run) -> Run:
        from safetensors.numpy import save

        rows, table = run.curve_rows(), io.StringIO()
        columns = list({key: None for row in rows for key in row})
        writer = csv.DictWriter(table, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path / _WEIGHTS, save(run.weights))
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
        weights = load((path / _WEIGHTS).read_bytes())
        run = Run(
            Experiment.model_validate(manifest["experiment"]),
            tuple(StageResult.from_json(stage) for stage in manifest["stages"]),
            weights,
            Model.from_json(manifest["model"], weights),
            path,
        )
        if run.weights_sha256 == manifest["weights_sha256"]:
            return run
    except (OSError, SafetensorError, ValueError, LookupError, TypeError):
        pass
    raise InputError(f"{path} is damaged: {MANIFEST} or {_WEIGHTS} was changed. Train it again.")
