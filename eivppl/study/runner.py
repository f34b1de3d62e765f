"""Run the repeats that the store lacks, on local processes or a Dask cluster."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, lru_cache
from multiprocessing.connection import Connection, Pipe, wait

import joblib
from threadpoolctl import ThreadpoolController

from eivppl.arguments import Progress
from eivppl.errors import FitError, InputError
from eivppl.numerics.arrays import Mask
from eivppl.numerics.compiled import announce, holding_notices
from eivppl.numerics.conditions import engine_conditions
from eivppl.numerics.quiet import ignoring_warnings
from eivppl.numerics.threads import one_core
from eivppl.study.cells import Arrival, Cell, Outcome, digest, failure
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
    tasks = _in_order(missing)
    arrivals = _on_cluster(tasks, scheduler) if scheduler else _on_processes(tasks, workers, cells)
    with closing(arrivals):
        for done, arrival in enumerate(arrivals, saved + 1):
            store.save(*arrival)
            for notice in arrival[2].notices:
                announce(notice)
            if progress:
                progress(done, total)


def run_repeat(cell: Cell, repeat: int) -> Arrival:
    """Run one repeat on one core. Whatever goes wrong in it is its outcome."""
    with _ONE_AT_A_TIME, one_core(), holding_notices() as notices:
        run, openmp = _prepared(cell)
        # BLAS's limit is the whole process's, so only the engines set it. OpenMP's is a thread's.
        with engine_conditions(), openmp.limit(limits=1), ignoring_warnings():
            try:
                outcome = run(repeat)
            except MemoryError:
                raise  # The machine's fault and not the method's, so it must not be saved.
            except Exception as error:
                outcome = failure(error)
    return cell.fingerprint, repeat, replace(outcome, notices=tuple(notices))


@lru_cache(maxsize=MAX_CELLS)
def _prepared(cell: Cell) -> tuple[Callable[[int], Outcome], ThreadpoolController]:
    if digest(cell.job.definition()) != cell.fingerprint:
        raise InputError(
            f"A worker has different code for {cell.method!r} on {cell.scenario!r}. Give every "
            "worker the same version of eivppl and of your own modules, and restart it."
        )
    return cell.job.prepare(), ThreadpoolController().select(user_api="openmp")


def _in_order(missing: dict[Cell, Mask]) -> Iterator[tuple[Cell, int]]:
    """Go repeat by repeat, so that methods share the machine's load and batches are alike."""
    for repeat in range(max(cell.repeats for cell in missing)):
        for cell, mask in missing.items():
            if repeat < cell.repeats and mask[repeat]:
                yield cell, repeat


def _on_processes(
    tasks: Iterator[tuple[Cell, int]], workers: int | None, cells: Sequence[Cell]
) -> Generator[Arrival]:
    # joblib keeps its workers while their arguments stay the same. Other cells need fresh ones,
    # which import the user's modules anew.
    arguments = (_lifeline()[0], digest([cell.fingerprint for cell in cells]))
    with joblib.parallel_config(
        "loky",
        n_jobs=workers or -1,
        inner_max_num_threads=1,
        initializer=_end_with_parent,
        initargs=arguments,
    ):
        parallel = joblib.Parallel(return_as="generator_unordered")
    # After Ctrl-C, joblib warns of the tasks that were cancelled.
    with ignoring_warnings(module="joblib"):
        try:
            yield from parallel(joblib.delayed(run_repeat)(*task) for task in tasks)
        except BrokenExecutor:
            raise FitError(
                "a worker process died, perhaps for lack of memory. The finished repeats are "
                "saved: run the study again, with fewer workers if need be."
            ) from None


@cache
def _lifeline() -> tuple[Connection, Connection]:
    """Return the two ends of a pipe that the system closes when this process ends."""
    return Pipe(duplex=False)


def _end_with_parent(lifeline: Connection, _study: str) -> None:
    """Leave no idle worker behind when the run is killed."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(tasks: Iterator[tuple[Cell, int]], address: str) -> Generator[Arrival]:
    try:
        from eivppl.study.cluster import on_cluster
    except ImportError:
        raise InputError("A scheduler needs Dask: install eivppl with its dask extra.") from None
    yield from on_cluster(run_repeat, tasks, address)
