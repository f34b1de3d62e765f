"""Time SEM's linearised proposal beside the paper's, and one iteration beside the paper's loop.

uv run python benchmarks/samplers.py
"""

from functools import partial

import numpy as np
from designs import DESIGNS, FRESH
from peers import papers_loop, timed

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import posterior_mode
from eivppl.sem.blocks import Block
from eivppl.sem.maximise import maximise
from eivppl.sem.samplers.target import Target


def problem(name, rows, **options):
    return ev.Problem(**DESIGNS[name].arguments(rows), **options)


def show(work, curve, rows, ours, peer, unit="s"):
    cells = work, curve, f"{rows:,}", f"{ours:.3g} {unit}", f"{peer:.3g} {unit}"
    print("|", " | ".join(cells), f"| {peer / ours:.1f}× |", flush=True)


def proposals(name, rows):
    """The peer here is our own one-step sampler with the paper's proposal."""
    given = problem(name, rows)
    resolve(given)
    ours, paper = (partial(ev.SEM(ev.OneStep(kind)).fit, given) for kind in ("linearised", "paper"))
    show("linearised proposal", name, rows, timed(ours, 5)[0], timed(paper, 5)[0])


def one_step(name, rows, chains=4):
    given = problem(name, rows, population="flat", priors="flat", scatter=False)
    mode, sampler, rng = posterior_mode(given), ev.OneStep("paper"), np.random.default_rng(0)
    iterations = max(40_000 // rows, 20)

    def run(_):
        coordinates = np.tile(mode.coordinates[:, None, None, None], (1, chains, 1, 1))
        target = Target(mode.model.at(coordinates), (chains, 1, rows))
        blocks = [Block(slice(None), target, sampler.init(target, rng), rng)]
        for _ in range(iterations):
            blocks = maximise(mode.posterior, [blocks[0].sampled(sampler)])

    data = DESIGNS[name].data(rows)
    peer = timed(lambda _: papers_loop(DESIGNS[name], data, iterations, rng), 5)[0] / iterations
    ours = timed(run, 5)[0] / iterations / chains
    show(f"one-step iteration, {chains} chains", name, rows, 1e6 * ours, 1e6 * peer, "µs")


if __name__ == "__main__":
    print("| Work | Curve | Rows | eivppl | Peer | Ratio |\n|---|---|--:|--:|--:|--:|")
    for curve in FRESH:
        proposals(curve, 100)
        one_step(curve, 100)
        one_step(curve, 10_000)
