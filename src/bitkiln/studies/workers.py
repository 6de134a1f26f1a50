"""Running jobs on this machine's cores. Workers talk over pipes and open no port."""

import os
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any, Protocol

from bitkiln.studies.jobs import Inputs, Job, Setup, execute
from bitkiln.studies.store import Record

Request = tuple[Setup, int]

_ATTEMPTS = 3
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
DIED = "Its worker died again and again. It may have run out of memory."


class Workers(Protocol):
    def map(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Record]]:
        """Each request with its record, as soon as that is ready."""

    def close(self) -> None: ...


class InProcess:
    def map(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Record]]:
        for setup, seed in requests:
            yield (setup, seed), execute(setup.job(seed), setup.inputs)

    def close(self) -> None:
        pass


class _Process:
    """One worker. It has a pool to itself, so that its death costs no other worker's run."""

    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        self.pool: Any = ProcessPoolExecutor(
            1, initializer=_begin, initargs=(os.getpid(),), env=_ONE_THREAD
        )
        self.inputs: Inputs | None = None
        self.compiled: set[str] = set()

    def submit(self, setup: Setup, seed: int) -> Future[Record]:
        inputs = None if setup.inputs is self.inputs else setup.inputs
        self.inputs = setup.inputs
        self.compiled.add(setup.key)
        future: Future[Record] = Future()
        try:
            future = self.pool.submit(_work, setup.job(seed), inputs)
        except BrokenExecutor as error:  # it died while idle
            future.set_exception(error)
        return future

    def close(self) -> None:
        self.pool.shutdown(kill_workers=True)


class LocalWorkers:
    """Generating code takes longer than a short run, so a setup's seeds stay on one worker."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._processes: list[_Process] = []

    def map(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Record]]:
        waiting: dict[str, deque[Request]] = {}
        for request in requests:
            waiting.setdefault(request[0].key, deque()).append(request)
        while len(self._processes) < min(self._count, len(requests)):
            self._processes.append(_Process())
        running: dict[Future[Record], tuple[int, Request]] = {}
        deaths: Counter[Request] = Counter()
        finished: list[tuple[Request, Record]] = []
        while waiting or running or finished:
            busy = {number for number, _ in running.values()}
            for number, process in enumerate(self._processes):
                if waiting and number not in busy:
                    request = self._take(waiting, process)
                    running[process.submit(*request)] = number, request
            yield from finished  # only now, so that no worker waits for the disk
            finished = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, request = running.pop(future)
                try:
                    finished.append((request, future.result()))
                except (BrokenExecutor, SystemExit):
                    self._processes[number].close()
                    self._processes[number] = _Process()
                    deaths[request] += 1
                    if deaths[request] < _ATTEMPTS:
                        waiting.setdefault(request[0].key, deque()).append(request)
                    else:
                        finished.append((request, Record.crash(DIED)))

    def _take(self, waiting: dict[str, deque[Request]], process: _Process) -> Request:
        """A setup that this worker knows, else one that none knows, else the longest queue."""
        known = (key for key in waiting if key in process.compiled)
        fresh = (key for key in waiting if not any(key in p.compiled for p in self._processes))
        key = next(known, None) or next(fresh, None) or max(waiting, key=lambda k: len(waiting[k]))
        request = waiting[key].popleft()
        if not waiting[key]:
            del waiting[key]
        return request

    def close(self) -> None:
        while self._processes:
            self._processes.pop().close()


_held: list[Inputs] = []


def _work(job: Job, inputs: Inputs | None) -> Record:
    if inputs is not None:
        _held[:] = [inputs]
    return execute(job, _held[0])


def _begin(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    os.dup2(2, 1)  # a rule that prints must not spoil --json
    threading.Thread(target=end_with_parent, daemon=True).start()
