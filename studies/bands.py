"""How much of a curve of unknown shape the default 95% band holds, and at what width and error.

Run as `python studies/bands.py [--repeats 25] [--seed 1] [--shapes ...] [--curves ...]`.
Each figure is a mean over data sets, and is taken at 100 quantiles of the true inputs.
"""

import argparse
from time import process_time

import numpy as np
from scipy import stats

import eivppl as ev

# Each shape: the curve, the law of the true inputs, the rows, sx and sy.
SHAPES = {
    "bump": (
        lambda x: np.sin(x) + 1.5 * np.exp(-4 * (x - 3) ** 2),
        *(stats.uniform(0, 6), 300, 0.25, 0.15),
    ),
    "saturation": (lambda x: 3 * (1 - np.exp(-0.7 * x)), stats.uniform(0, 5), 50, 0.2, 0.2),
    "chirp": (lambda x: np.sin(2 * x + 0.25 * x**2), stats.uniform(0, 6), 600, 0.1, 0.2),
    # This had no part in choosing the rule.
    "kink": (lambda x: np.abs(x - 0.4) + 0.5 * np.tanh(3 * x + 2), stats.norm(), 150, 0.15, 0.15),
}
CURVES = {
    "spline": ev.Spline(),
    "stated-spline": ev.Spline(knots=8, weight_sd=5),
    "kernel": ev.Kernel(),
    "stated-kernel": ev.Kernel(centres=10, weight_sd=2),
    "network": ev.Network(),
    "stated-network": ev.Network(hidden=6),
}


def repeat(shape, curve, rng):
    """Return the share held, the band's width, the RMS error, the time, and 1 for scatter."""
    function, law, rows, sx, sy = SHAPES[shape]
    true, grid = law.rvs(rows, random_state=rng), law.ppf(np.linspace(0.005, 0.995, 100))
    data = {"x": rng.normal(true, sx), "y": rng.normal(function(true), sy)}
    began = process_time()
    try:
        fit = ev.fit(CURVES[curve], data, sx=sx, sy=sy)
    except ev.FitError:
        return 0.0, np.nan, np.nan, process_time() - began, np.nan
    seconds, band, truth = process_time() - began, fit.predict(grid), function(grid)
    held = ((band.lower <= truth) & (truth <= band.upper)).mean()
    error = np.sqrt(((band.estimate - truth) ** 2).mean())
    return held, (band.upper - band.lower).mean(), error, seconds, "scatter" in fit.estimates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=25)
    parser.add_argument("--seed", type=int, default=1, help="the rule was chosen on 0")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--curves", nargs="+", choices=CURVES, default=CURVES)
    given = parser.parse_args()
    print("| Shape | Curve | Held | Width | Error | Seconds | With scatter | Failed |")
    print("|---" * 8 + "|")
    for shape in given.shapes:
        for curve in given.curves:
            rngs = (np.random.default_rng([given.seed, i]) for i in range(given.repeats))
            results = np.array([repeat(shape, curve, rng) for rng in rngs], dtype=float)
            held, width, error, seconds, scatter = np.nanmean(results, axis=0)
            print(
                f"| {shape} | {curve} | {100 * held:.1f} ± {100 * stats.sem(results[:, 0]):.1f}% "
                f"| {width:.3f} | {error:.3f} | {seconds:.2f} | {scatter:.0%} "
                f"| {np.isnan(results[:, 1]).sum()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
