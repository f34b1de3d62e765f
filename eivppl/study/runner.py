"""Run the repeats that the store lacks, on local processes or a Dask cluster."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import lru_cache

import joblib
from threadpoolctl import ThreadpoolController

from eivppl.arguments import Progress
from eivppl.errors import FitError, InputError
from eivppl.numerics.arrays import Mask
from eivppl.study.cells import Cell, Outcome, digest, failure
from eivppl.study.schema import MAX_CELLS
from eivppl.study.store import Store

# A Dask worker may have several threads, but processor time is measured for the whole process.
_ONE_AT_A_TIME = threading.Lock()


def run_missing(
    cells: Sequence[Cell],
    store: Store,
    *,
    workers: int | None,
    scheduler: str | None,
    progress: Progress | None,
) -> None:
    """Run and save every repeat that is not saved yet."""
    longest_last = sorted(cells, key=lambda cell: cell.repeats)
    distinct = {cell.fingerprint: cell for cell in longest_last}
    missing = {cell: store.missing(cell) for cell in distinct.values()}
    total = sum(cell.repeats for cell in missing)
    saved = total - sum(int(mask.sum()) for mask in missing.values())
    if saved == total:
        return
    if progress:
        progress(saved, total)
    tasks = (joblib.delayed(run_repeat)(cell, repeat) for cell, repeat in _in_order(missing))
    backend = _cluster(scheduler) if scheduler else _processes(workers, cells)
    with backend, warnings.catch_warnings():
        # After Ctrl-C, joblib warns of the tasks that were cancelled.
        warnings.filterwarnings("ignore", module="joblib")
        arrivals = joblib.Parallel(return_as="generator_unordered")(tasks)
        try:
            for done, arrival in enumerate(arrivals, saved + 1):
                store.save(*arrival)
                if progress:
                    progress(done, total)
        except BrokenExecutor:
            raise FitError(
                "a worker process died, perhaps for lack of memory. The finished repeats are "
                "saved: run the study again, with fewer workers if need be."
            ) from None


def run_repeat(cell: Cell, repeat: int) -> tuple[str, int, Outcome]:
    """Run one repeat on one BLAS thread. Whatever goes wrong in it is its outcome."""
    with _ONE_AT_A_TIME:
        run, threads = _prepared(cell)
        with threads.limit(limits=1), warnings.catch_warnings(action="ignore"):
            try:
                outcome = run(repeat)
            except MemoryError:
                raise  # The machine's fault and not the method's, so it must not be saved.
            except Exception as error:
                outcome = failure(error)
    return cell.fingerprint, repeat, outcome


@lru_cache(maxsize=MAX_CELLS)
def _prepared(cell: Cell) -> tuple[Callable[[int], Outcome], ThreadpoolController]:
    if digest(cell.job.definition()) != cell.fingerprint:
        raise InputError(
            f"A worker has different code for {cell.method!r} on {cell.scenario!r}. Give every "
            "worker the same version of eivppl and of your own modules, and restart it."
        )
    return cell.job.prepare(), ThreadpoolController()


def _in_order(missing: dict[Cell, Mask]) -> Iterator[tuple[Cell, int]]:
    """Go repeat by repeat, so that methods share the machine's load and batches are alike."""
    for repeat in range(max(cell.repeats for cell in missing)):
        for cell, mask in missing.items():
            if repeat < cell.repeats and mask[repeat]:
                yield cell, repeat


@contextmanager
def _processes(workers: int | None, cells: Sequence[Cell]) -> Iterator[None]:
    # joblib keeps its workers while their arguments stay the same. Other cells need fresh ones,
    # which import the user's modules anew.
    arguments = (os.getpid(), digest([cell.fingerprint for cell in cells]))
    with joblib.parallel_config(
        "loky",
        n_jobs=workers or -1,
        inner_max_num_threads=1,
        initializer=_end_with_parent,
        initargs=arguments,
    ):
        yield


def _end_with_parent(parent: int, _study: str) -> None:
    """Leave no idle worker behind when the run is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: install eivppl with its dask extra.") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise InputError(f"No worker has joined. Run `dask worker {address}`.") from None
        with joblib.parallel_config("dask", n_jobs=-1):
            yield
