"""Running jobs on an existing Dask cluster. The data travels through its scheduler."""

import uuid
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from bitkiln.errors import InputError
from bitkiln.studies.jobs import Inputs, execute
from bitkiln.studies.store import Record
from bitkiln.studies.workers import DIED, Request

_CONNECT_SECONDS = 10
_IN_FLIGHT = 10_000


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask. Run `pip install 'bitkiln[cluster]'`."
            ) from None
        self._dask: Any = distributed
        self._address = address
        self._sent: dict[Inputs, Any] = {}
        try:
            self._dask.comm.get_address_host_port(address)  # a client would hang on a malformed one
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError):
            raise InputError(
                f"No Dask scheduler answers at {address}. Give its address, as tcp://HOST:8786."
            ) from None

    def map(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Record]]:
        waiting, running = iter(requests), {}
        arrivals = self._dask.as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for setup, seed in islice(waiting, count):
                shared = self._shared(setup.inputs)
                future = self._client.submit(execute, setup.job(seed), shared, pure=False)
                running[future.key] = setup, seed
                arrivals.add(future)

        submit(_IN_FLIGHT)
        for future in arrivals:
            if future.status == "cancelled":
                raise InputError(
                    f"The scheduler at {self._address} dropped the work. Finished runs are "
                    "stored; run this again for the rest."
                )
            try:
                record = future.result()
            except self._dask.KilledWorker:
                record = Record.crash(DIED)
            except Exception as error:  # such as a worker without bitkiln
                record = Record.crash(f"{type(error).__name__}: {error}")
            yield running.pop(future.key), record
            submit(1)

    def _shared(self, inputs: Inputs) -> Any:
        """As a task, not by scatter(): the scheduler can then replace what a dead worker held."""
        if inputs not in self._sent:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                key = f"inputs-{uuid.uuid4().hex}"
                self._sent[inputs] = self._client.submit(_same, inputs, key=key)
        return self._sent[inputs]

    def close(self) -> None:
        self._sent.clear()
        self._client.close()


def _same(inputs: Inputs) -> Inputs:
    return inputs
