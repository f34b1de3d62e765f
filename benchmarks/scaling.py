"""How the time of a fit grows with its rows, outputs, covariates and noisy inputs.

uv run python benchmarks/scaling.py            # all, in about six minutes
uv run python benchmarks/scaling.py outputs    # one

Each cell is the default fit with intervals, in seconds: the median over three data sets, or
over as many as have been begun after 20 seconds.
"""

import argparse
from statistics import median

import numpy as np
from designs import FRESH
from peers import timed

import eivppl as ev


def rows(count, rng, bent):
    return FRESH["rise" if bent else "line"].arguments(count, rng.integers(100))


def outputs(count, rng, bent):
    true = rng.gamma(6, 0.3, 300)
    data, equations = {"x": rng.normal(true, 0.1)}, []
    for j in range(count):
        a, b = rng.uniform(1, 2), rng.uniform(0.3, 0.8)
        data[f"y{j}"] = rng.normal(a * np.exp(-b * true) if bent else a + b * true, 0.1)
        equations.append(f"y{j} ~ a{j}*exp(-b{j}*x)" if bent else f"y{j} ~ a{j} + b{j}*x")
    return {"curve": "; ".join(equations), "data": data, "sx": 0.1, "sy": 0.1}


def covariates(count, rng, bent):
    true, exact = rng.normal(2, 0.7, 3000), rng.normal(size=(count, 3000))
    mean = (2 * np.exp(-0.7 * true) if bent else 2 - 0.7 * true) + rng.normal(0, 0.1, count) @ exact
    data = {"x": rng.normal(true, 0.15), "y": rng.normal(mean, 0.1)}
    data |= {f"w{j}": column for j, column in enumerate(exact)}
    terms = "".join(f" + c{j}*w{j}" for j in range(count))
    curve = ("y ~ a*exp(-b*x)" if bent else "y ~ a - b*x") + terms
    return {
        "curve": curve,
        "data": data,
        "sx": {"x": 0.15} | dict.fromkeys(list(data)[2:], 0),
        "sy": 0.1,
    }


def noisy_inputs(count, rng, bent):
    true = rng.normal(size=(count, 1000)) + 0.5 * rng.normal(size=1000)
    index = rng.uniform(0.2, 0.5, count) @ true / np.sqrt(count)
    data = {f"x{j}": rng.normal(column, 0.2) for j, column in enumerate(true)}
    data["y"] = rng.normal(2 * np.exp(index) if bent else 2 + index, 0.1)
    terms = " + ".join(f"b{j}*x{j}" for j in range(count))
    curve = f"y ~ a*exp({terms})" if bent else f"y ~ a + {terms}"
    return {"curve": curve, "data": data, "sx": dict.fromkeys(list(data)[:-1], 0.2), "sy": 0.1}


SIZES = {
    "rows": (rows, 100_000, 1_000_000),
    "outputs": (outputs, 3, 30),
    "covariates": (covariates, 10, 100),
    "noisy-inputs": (noisy_inputs, 2, 20),
}


def seconds(make, count, bent):
    times = []
    while len(times) < 3 and sum(times) < 20:
        arguments = make(count, np.random.default_rng(len(times)), bent)
        times.append(timed(lambda _, given=arguments: ev.fit(**given).interval(), 3, 1)[0])
    return median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", choices=list(SIZES))
    print("| What grows | Curve | Few | Ten times as many | Ratio |\n|---|---|--:|--:|--:|")
    for kind in parser.parse_args().kinds or SIZES:
        make, *counts = SIZES[kind]
        for bent in (False, True):
            few, many = (seconds(make, count, bent) for count in counts)
            cells = f"{kind}, from {counts[0]:,}", "bent" if bent else "linear"
            print(
                "|", " | ".join(cells), f"| {few:.3g} | {many:.3g} | {many / few:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
