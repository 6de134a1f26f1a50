"""Computing the runs that a store lacks."""

from collections.abc import Iterable
from typing import Self

from bitkiln.errors import InputError
from bitkiln.studies.store import Store
from bitkiln.studies.workers import InProcess, LocalWorkers, Request, Workers
from bitkiln.training.run import ProgressCallback

MAX_WORKERS = 1024


def check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise InputError("--workers is for this machine and --scheduler for a cluster. Use one.")
    if workers is not None and (type(workers) is not int or not 0 <= workers <= MAX_WORKERS):
        raise InputError(f"workers is {workers!r}. Use 1 to {MAX_WORKERS}, or 0 for this process.")


class Runner:
    """Workers start with the first missing run and stay, with their compiled code, to the end."""

    def __init__(self, store: Store, workers: int | None, scheduler: str | None) -> None:
        self.store = store
        self.asked: set[tuple[str, int]] = set()
        self.computed: set[tuple[str, int]] = set()
        self._count, self._scheduler = workers, scheduler
        self._workers: Workers | None = None

    def complete(
        self, requests: Iterable[Request], progress: ProgressCallback | None = None
    ) -> None:
        wanted = {(setup.key, seed): (setup, seed) for setup, seed in requests}
        finished = self.store.finished(key for key, _ in wanted)
        missing = [request for name, request in wanted.items() if name not in finished]
        self.asked.update(wanted)
        if not missing:
            return
        self._workers = self._workers or self._start()
        arrivals = enumerate(self._workers.map(missing), len(wanted) - len(missing) + 1)
        for done, ((setup, seed), record) in arrivals:
            self.store.add([(setup.key, seed, record)])
            self.computed.add((setup.key, seed))
            if progress:
                progress("runs", done, len(wanted))

    def _start(self) -> Workers:
        if self._scheduler is not None:
            from bitkiln.studies.cluster import Cluster

            return Cluster(self._scheduler)
        if self._count == 0:
            return InProcess()
        from loky import cpu_count

        return LocalWorkers(self._count or cpu_count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._workers:
            self._workers.close()
