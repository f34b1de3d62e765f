"""Run repeats on a Dask cluster. This module needs the extra `eivppl[dask]`."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import islice

from distributed import Client, Future, KilledWorker, wait

from eivppl.errors import FitError, InputError
from eivppl.study.cells import Arrival, Cell, failure

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
# Enough repeats are handed over that no worker waits, and few enough to bound the memory.
QUEUED_PER_THREAD = 8

type Task = tuple[Cell, int]
type Runner = Callable[[Cell, int], Arrival]

_RESUME = "The finished repeats are saved: run the study again to resume."


def on_cluster(run: Runner, tasks: Iterator[Task], address: str) -> Iterator[Arrival]:
    """Yield each repeat's outcome as the scheduler's workers finish it."""
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None
    with client:
        if not _threads(client):
            raise InputError(f"No worker has joined. Run `dask worker {address}`.")
        try:
            yield from _outcomes(client, run, tasks)
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise FitError(f"the Dask scheduler at {address} was lost. {_RESUME}") from error


def _outcomes(client: Client, run: Runner, tasks: Iterator[Task]) -> Iterator[Arrival]:
    """Yield every task's outcome, which is a failure for one that kills its workers."""
    suspects: list[Task] = []
    yield from _arrivals(client, run, tasks, suspects)
    for cell, repeat in suspects:
        # Dask blames every task that a dead worker held, so several suspects are tried one by one.
        if len(suspects) > 1:
            yield from _outcomes(client, run, iter([(cell, repeat)]))
        else:
            cause = "it killed each worker that ran it, by a crash or for lack of memory"
            yield cell.fingerprint, repeat, failure(FitError(cause))


def _arrivals(
    client: Client, run: Runner, tasks: Iterator[Task], suspects: list[Task]
) -> Iterator[Arrival]:
    """Yield the outcomes, and add to `suspects` the tasks that Dask gave up on."""
    running: dict[Future[Arrival], Task] = {}
    while True:
        if not (threads := _threads(client)):
            oldest = [
                f" They may have died of repeat {repeat} of {cell.method!r} on {cell.scenario!r}."
                for cell, repeat in islice(running.values(), 1)
            ]
            raise FitError(f"the Dask cluster has no workers left.{''.join(oldest)} {_RESUME}")
        for task in islice(tasks, max(QUEUED_PER_THREAD * threads - len(running), 0)):
            running[client.submit(run, *task, pure=False)] = task
        if not running:
            return
        # Every wait has an end, since the last worker may die at any moment, results and all.
        with suppress(TimeoutError):
            wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                fetch = partial(client.gather, future, asynchronous=True)
                try:
                    yield client.sync(fetch, callback_timeout=CONNECT_SECONDS)
                except KilledWorker:
                    suspects.append(running[future])
                del running[future]


def _threads(client: Client) -> int:
    """Return how many threads the cluster has, giving a first worker time to join."""
    if not (threads := client.nthreads()):
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            return 1
    return int(sum(threads.values()))
