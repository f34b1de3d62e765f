"""Time eivppl beside odrpack and nutpie, through Python and the command line.

uv run python benchmarks/speed.py                # everything, in about an hour
uv run python benchmarks/speed.py odrpack odr    # some tables

Each ratio is the median over three data sets. The command line's time is that of a whole process
on the first of them.
"""

import argparse
import os
import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from designs import DESIGNS, FRESH
from peers import ODRPACK_SCRIPT, PYMC_SCRIPT, Nutpie, odrpack_fit, process, timed

import eivppl as ev
from eivppl.inference.choice.resolve import resolve

DATA_SETS = 3
# nutpie takes a minute or more on this many rows, so it gets one data set.
MANY_ROWS = 10_000


def problem(name, rows, data_set, **options):
    return ev.Problem(**DESIGNS[name].arguments(rows, data_set), **options)


def good_start(name):
    return {key: 0.8 * value for key, value in DESIGNS[name].truth.items()}


@cache
def nutpie(name, rows, population, data_set):
    return Nutpie(problem(name, rows, data_set, population=population))


@cache
def nutpie_seconds(name, rows, data_set):
    """An ESS of 400 is a Monte Carlo error of 5% of an sd."""
    return nutpie(name, rows, "auto", data_set).seconds_to(400)


def odrpack_seconds(name, rows, data_set):
    design, data = DESIGNS[name], DESIGNS[name].data(rows, data_set)
    seconds, fit = timed(lambda _: odrpack_fit(design, data, good_start(name)), 9, 1)
    assert fit.success, fit.stopreason
    return seconds, fit


def default_seconds(name, rows, data_set):
    arguments = DESIGNS[name].arguments(rows, data_set)
    return timed(lambda _: ev.fit(**arguments).interval(), 9, 1)[0]


def beside_odrpack(*case):
    return default_seconds(*case), odrpack_seconds(*case)[0]


def beside_nutpie(*case):
    return default_seconds(*case), nutpie_seconds(*case)


def draws(population, name, rows, data_set):
    """Seconds for each 1,000 of ESS. Ours includes reading the data and finding the mode."""
    arguments = DESIGNS[name].arguments(rows, data_set) | {"population": population}
    method = ev.Quadrature(draws=4000)
    seconds, fit = timed(lambda seed: ev.fit(**arguments, method=method, seed=seed))
    ess = min(fit.diagnostics[parameter]["ess"] for parameter in fit.parameters)
    peer = nutpie(name, rows, population, data_set)
    return 1e3 * seconds / ess, 1e3 * peer.seconds / peer.ess


def sem(*case):
    """Both sides are given the chosen model. SEM starts from least squares."""
    given = problem(*case)
    resolve(given)
    return timed(partial(ev.SEM(tolerance=0.05).fit, given), 5)[0], nutpie_seconds(*case)


def odr(name, rows, data_set):
    arguments = DESIGNS[name].arguments(rows, data_set)
    ours, fit = timed(lambda _: ev.fit(**arguments, method="odr", start=good_start(name)), 9, 1)
    peer, theirs = odrpack_seconds(name, rows, data_set)
    np.testing.assert_allclose(
        [fit.estimates[key] for key in good_start(name)], theirs.beta, rtol=1e-3
    )
    return ours, peer


def two_cores(*case):
    ours = default_seconds(*case)
    os.environ["OMP_NUM_THREADS"] = "1"
    peer = default_seconds(*case)
    del os.environ["OMP_NUM_THREADS"]
    return ours, peer


def command(name, rows, *flags, repeats=1):
    """Return the seconds and the peak MiB of `eivppl fit`."""
    design = DESIGNS[name]
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(design.data(rows)).write_csv(path := Path(folder, "data.csv"))
        words = "-m", "eivppl", "fit", path, design.formula, "--sx", design.sx, "--sy", design.sy
        return sorted(process(*words, *flags) for _ in range(repeats))[repeats // 2]


def whole_process():
    """The scripts have the decay curve written into them."""
    print("\n| Rows | eivppl fit | Peak MiB | An odrpack script | A PyMC script |\n|" + "--:|" * 5)
    for rows in (100, 100_000, 1_000_000):
        ours, peak = command("decay", rows, repeats=5 if rows == 100 else 1)
        with tempfile.TemporaryDirectory() as folder:
            pl.DataFrame(DESIGNS["decay"].data(rows)).write_csv(path := Path(folder, "data.csv"))
            peers = [f"{process('-c', ODRPACK_SCRIPT, path)[0]:.2f} s", "not run"]
            if rows == 100:
                # The first run fills PyMC's caches.
                runs = [process("-c", PYMC_SCRIPT, path)[0] for _ in range(4)]
                peers[1] = f"{median(runs[1:]):.2f} s"
        print(f"| {rows:,} | {ours:.2f} s | {peak:.0f} |", " | ".join(peers), "|", flush=True)


DRAWS = "--method", "quadrature(draws=4000)"
# What is timed, on how many rows, and the flags that ask the command line for the same.
TABLES = {
    "odrpack": (beside_odrpack, (100, 1000, 100_000), ()),
    "odr": (odr, (1000, 10_000, 100_000), ("--method", "odr")),
    "two-cores": (two_cores, (1_000_000,), None),
    "nutpie": (beside_nutpie, (100, 1000), None),
    "draws": (partial(draws, "auto"), (100, 1000), DRAWS),
    "draws-normal": (
        partial(draws, "normal"),
        (100, 1000, 10_000),
        (*DRAWS, "--population", "normal"),
    ),
    "sem": (sem, (100, 1000), ("--method", "sem(tolerance=0.05)")),
}


def table(title, curves, most_rows):
    measure, sizes, flags = TABLES[title]
    # The aim beside odrpack is to cost no more than so many times as much.
    sense, power = (
        ("ours over the peer's", -1) if title == "odrpack" else ("the peer's over ours", 1)
    )
    print(f"\n{title}: {sense}, then (our milliseconds / the peer's)\n")
    print("| Rows |", " | ".join(curves), "|" + " Command line, s |" * (flags is not None))
    print("|" + "--:|" * (len(curves) + 1 + (flags is not None)))
    measure(curves[0], 100, 0)  # This loads the kernels.
    for rows in (size for size in sizes if size <= most_rows):
        slow = rows >= 1_000_000 or (rows >= MANY_ROWS and title.startswith("draws"))
        cells = []
        for name in curves:
            pairs = [measure(name, rows, data_set) for data_set in range(1 if slow else DATA_SETS)]
            ours, peer = sorted(pairs, key=lambda pair: pair[1] / pair[0])[len(pairs) // 2]
            cells.append(
                f"**{(peer / ours) ** power:.3g}×** ({1e3 * ours:,.1f} / {1e3 * peer:,.1f})"
            )
        if flags is not None:
            seconds = [command(name, rows, *flags)[0] for name in curves]
            cells.append(f"{min(seconds):.1f} to {max(seconds):.1f}")
        print(f"| {rows:,} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", choices=["process", *TABLES])
    parser.add_argument("--curves", nargs="+", choices=DESIGNS, default=list(FRESH))
    parser.add_argument("--most-rows", type=int, default=10**6)
    arguments = parser.parse_args()
    # A child's peak memory starts from this process's, so that table goes first, while it is small.
    for title in arguments.tables or ["process", *TABLES]:
        if title == "process":
            whole_process()
        else:
            table(title, arguments.curves, arguments.most_rows)


if __name__ == "__main__":
    main()
