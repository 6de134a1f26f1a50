"""The runs of a study folder, in one SQLite file. Each is committed as it arrives."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bitkiln.errors import InputError
from bitkiln.training.results import Run, StageResult, json_safe

FILE = "runs.sqlite"
CRASHED = "crashed"
_LOCK_SECONDS = 120
# Curves have a table of their own, so that reading the results does not wade through them.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS results (
    setup TEXT, seed INTEGER, status TEXT, result TEXT, PRIMARY KEY (setup, seed)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS stages (
    setup TEXT, seed INTEGER, stages BLOB, PRIMARY KEY (setup, seed)
);
"""

Result = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """What is kept of a run: a flat `result`, and its stages as compressed JSON."""

    result: Result
    stages: bytes | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        result = {"status": run.status, **run.metrics, "steps": run.steps}
        for stage in run.stages:
            if len(run.stages) > 1 or stage.kept_step != stage.steps:
                result[f"{stage.name}_kept_epoch"] = stage.kept_step / stage.steps_per_epoch
        result["overflows"] = sum(s.overflows for stage in run.stages for s in stage.signals)
        for name in ("train_seconds", "weights_sha256", "diagnosis"):
            result[name] = getattr(run, name)
        stages = json.dumps([stage.to_json() for stage in run.stages])
        return cls(json_safe(result), zlib.compress(stages.encode(), 1))

    @classmethod
    def crash(cls, cause: str) -> Self:
        return cls({"status": CRASHED, "diagnosis": cause})


class Store:
    """Runs by setup key and seed. Any number of processes may read and write at once."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE

    def create(self) -> None:
        with self._transaction("rwc") as database:
            database.executescript(_SCHEMA)

    def add(self, runs: Iterable[tuple[str, int, Record]]) -> None:
        """A crash gives way to any later record, and a finished run to none."""
        with self._transaction() as database:
            for key, seed, record in runs:
                changed = database.execute(
                    "INSERT INTO results VALUES (?, ?, ?, ?) ON CONFLICT (setup, seed) DO UPDATE "
                    "SET status = excluded.status, result = excluded.result WHERE status = ?",
                    (key, seed, record.result["status"], json.dumps(record.result), CRASHED),
                )
                if changed.rowcount and record.stages:
                    row = (key, seed, record.stages)
                    database.execute("INSERT INTO stages VALUES (?, ?, ?)", row)

    def finished(self, keys: Iterable[str]) -> set[tuple[str, int]]:
        query = "SELECT setup, seed FROM results WHERE setup = ? AND status != ?"
        with self._transaction() as database:
            return {row for key in set(keys) for row in database.execute(query, (key, CRASHED))}

    def results(self, keys: Iterable[str]) -> dict[str, dict[int, Result]]:
        query = "SELECT seed, result FROM results WHERE setup = ?"
        with self._transaction() as database:
            return {
                key: {seed: json.loads(text) for seed, text in database.execute(query, (key,))}
                for key in set(keys)
            }

    def stages(self, key: str, seeds: Iterable[int]) -> dict[int, list[StageResult]]:
        """Curves and observed ranges, for those of the seeds that have finished."""
        query = "SELECT seed, stages FROM stages WHERE setup = ? AND seed = ?"
        with self._transaction() as database:
            rows = [row for seed in seeds for row in database.execute(query, (key, seed))]
        return {
            seed: [StageResult.from_json(stage) for stage in json.loads(zlib.decompress(packed))]
            for seed, packed in rows
        }

    @contextmanager
    def _transaction(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, _LOCK_SECONDS, uri=True)) as database, database:
                yield database
        except sqlite3.Error as error:
            full = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            fix = (
                "Free some space, then run it again" if full else "Restore it, or use another --out"
            )
            raise InputError(f"Cannot use {self.path}: {error}. {fix}.") from None
