"""Time eivppl beside its peers, and print the ratios and peak memory.

uv run python benchmarks/speed.py                 # everything, in about ten minutes
uv run python benchmarks/speed.py one-step odr    # some rows
"""

import argparse
import os
import subprocess
import sys
import tracemalloc
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from designs import DESIGNS
from peers import PYMC_SCRIPT, Nutpie, odrpack_fit, papers_loop, timed

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import posterior_mode
from eivppl.sem.maximise import maximise
from eivppl.sem.samplers.target import Target

HERE = Path(__file__).parent


def show(work, curve, rows, ours, peer, again=None, unit="s"):
    """Print one line. `again` is run once more, to find the peak of its allocations."""
    peak = ""
    if again is not None:
        tracemalloc.start()
        again(0)
        peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f}"
        tracemalloc.stop()
    cells = [
        work,
        curve,
        f"{rows:,}",
        f"{ours:.3g} {unit}",
        f"{peer:.3g} {unit}",
        f"{peer / ours:.1f}×",
        peak,
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return peer / ours


def problem(name, rows, data_set=0, **options):
    return ev.Problem(**DESIGNS[name].arguments(rows, data_set), **options)


@cache
def nutpie(name, rows, population, data_set):
    return Nutpie(problem(name, rows, data_set, population=population))


def posterior(name, rows, population="normal", data_set=0):
    """Seconds for each 1,000 of ESS. Ours includes reading the data and finding the mode."""

    def draw(seed):
        given = problem(name, rows, data_set, population=population)
        return ev.Quadrature(draws=4000).fit(given, seed)

    draw(0)
    seconds, fit = timed(draw)
    ess = min(fit.diagnostics[parameter]["ess"] for parameter in fit.parameters)
    peer = nutpie(name, rows, population, data_set)
    work = f"posterior, {population} population"
    return show(
        work, name, rows, 1e3 * seconds / ess, 1e3 * peer.seconds / peer.ess, draw, "s/kESS"
    )


def mixture(name, rows):
    """Times vary with the mixture that a data set calls for, so use three."""
    return geometric_mean([posterior(name, rows, "auto", data_set) for data_set in range(3)])


def sem(name, rows):
    """Both sides are given the chosen model. An ESS of 400 is an error of 5% of an sd.

    SEM starts from least squares, as it does by default.
    """
    given = problem(name, rows)
    resolve(given)
    run = partial(ev.SEM(tolerance=0.05).fit, given)
    run(0)
    return show(
        "sem to 5%",
        name,
        rows,
        timed(run, 5)[0],
        nutpie(name, rows, "auto", 0).seconds_to(400),
        run,
    )


def proposals(name, rows):
    """The peer here is our own one-step sampler with the paper's proposal."""
    given = problem(name, rows)
    resolve(given)
    ours, paper = (partial(ev.SEM(ev.OneStep(kind)).fit, given) for kind in ("linearised", "paper"))
    return show("linearised proposal", name, rows, timed(ours, 5)[0], timed(paper, 5)[0])


def one_step(name, rows, chains=4):
    given = problem(name, rows, population="flat", priors="flat", scatter=False)
    mode, sampler, rng = posterior_mode(given), ev.OneStep("paper"), np.random.default_rng(0)
    iterations = max(40_000 // rows, 20)

    def run(_):
        coordinates = np.tile(mode.coordinates[:, None, None, None], (1, chains, 1, 1))
        target = Target(mode.model.at(coordinates), (chains, 1, rows))
        state = sampler.init(target, rng)
        for _ in range(iterations):
            state, _ = sampler.step(target, state, rng)
            target = maximise(mode.posterior, target, state.position)

    data = DESIGNS[name].data(rows)
    peer = timed(lambda _: papers_loop(DESIGNS[name], data, iterations, rng), 5)[0] / iterations
    ours = timed(run, 5)[0] / iterations / chains
    return show(
        f"one-step iteration, {chains} chains", name, rows, 1e6 * ours, 1e6 * peer, run, "µs"
    )


def default(name, rows):
    arguments = DESIGNS[name].arguments(rows)

    def run(_):
        return ev.fit(**arguments).interval()

    run(0)
    return show(
        "default fit",
        name,
        rows,
        timed(run, 5)[0],
        nutpie(name, rows, "auto", 0).seconds_to(400),
        run,
    )


def odr(name, rows):
    design, arguments = DESIGNS[name], DESIGNS[name].arguments(rows)
    start = {key: 0.8 * value for key, value in design.truth.items()}

    def run(_):
        return ev.fit(**arguments, method="odr", start=start)

    run(0)
    ours, fit = timed(run, 9)
    peer, theirs = timed(lambda _: odrpack_fit(design, arguments["data"], start), 9)
    np.testing.assert_allclose(list(fit.estimates.values()), theirs.beta, rtol=1e-3)
    return show("odr", name, rows, ours, peer, run)


def process(*command):
    """Run a command, and return its peak resident memory in MB."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command[:4]} failed")
    return usage.ru_maxrss / 1024


def command_line():
    path = str(HERE.parent / "studies" / "data" / "decay.csv")
    ours = ("-m", "eivppl", "fit", path, DESIGNS["decay"].formula, "--sx", "0.05", "--sy", "0.1")
    process(sys.executable, "-c", PYMC_SCRIPT, path)
    peer = timed(lambda _: process(sys.executable, "-c", PYMC_SCRIPT, path), 3, 20)[0]
    show(
        "eivppl fit, whole process",
        "decay",
        100,
        timed(lambda _: process(sys.executable, *ours), 5, 10)[0],
        peer,
    )


def growth():
    for rows in (10_000, 100_000, 1_000_000):
        script = (
            f"import sys; sys.path.insert(0, {str(HERE)!r}); import designs, eivppl; "
            f"eivppl.fit(**designs.DESIGNS['decay'].arguments({rows})).interval()"
        )
        seconds, peak = timed(lambda _, script=script: process(sys.executable, "-c", script), 1)
        print(
            f"| default fit, whole process | decay | {rows:,} | {seconds:.3g} s | | | {peak:.0f} |"
        )


ROWS = {
    "posterior": (posterior, (100, 1000, 10_000)),
    "mixture": (mixture, (100, 1000)),
    "sem": (sem, (100, 1000)),
    "proposals": (proposals, (100, 1000)),
    "one-step": (one_step, (100, 10_000)),
    "one-step-8": (partial(one_step, chains=8), (100,)),
    "default": (default, (100, 1000)),
    "odr": (odr, (1000, 10_000, 100_000)),
}
SINGLES = {"growth": growth, "command-line": command_line}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", choices=[*ROWS, *SINGLES])
    parser.add_argument("--curves", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--most-rows", type=int, default=10**6)
    arguments = parser.parse_args()
    print(
        "| Work | Curve | Rows | eivppl | Peer | Ratio | Peak MB |\n|---|---|--:|--:|--:|--:|--:|"
    )
    # A child's peak memory starts from this process's, so those rows go first, while it is small.
    for row in arguments.rows or [*SINGLES, *ROWS]:
        if row in SINGLES:
            SINGLES[row]()
            continue
        measure, sizes = ROWS[row]
        sizes = [size for size in sizes if size <= arguments.most_rows]
        ratios = [measure(name, size) for name in arguments.curves for size in sizes]
        print(f"| {row}: geometric mean | | | | | {geometric_mean(ratios):.1f}× | |")


if __name__ == "__main__":
    main()
