"""Look for slow corners: CPU seconds for every step at 10, 1,000 and 100,000 rows.

uv run python benchmarks/corners.py
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl

import eivppl as ev
from eivppl.methods.registry import make_method
from eivppl.model.tables import read_table

# Not a curve or a population that anything was tuned on.
FORMULA = "y ~ top*exp(-lag*exp(-rate*x))"
NOISE = {"sx": 1.5, "sy": 0.25}
FLAGS = ["--sx", "1.5", "--sy", "0.25"]
METHODS = ["auto", "naive", "odr", "linearised", "simex", "regression-calibration", "sem"]


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def steps(rows, folder):
    rng = np.random.default_rng(rows)
    true = 80 * rng.beta(1.5, 2, rows)
    data = {
        "x": rng.normal(true, 1.5),
        "y": rng.normal(10 * np.exp(-5 * np.exp(-0.07 * true)), 0.25),
    }
    csv, parquet, saved = (str(folder / name) for name in ("data.csv", "data.parquet", "fit.nc"))
    pl.DataFrame(data).write_csv(csv)
    pl.DataFrame(data).write_parquet(parquet)
    problem, fits = ev.Problem(FORMULA, data, **NOISE), {}

    def run(method):
        # The automatic choices are charged to the default alone.
        fits[method] = make_method(method).fit(problem, seed=0)

    def command(*arguments):
        subprocess.run(
            [sys.executable, "-m", "eivppl", *arguments], check=True, capture_output=True
        )

    yield "read CSV", lambda: read_table(csv).numbers("x")
    yield "read Parquet", lambda: read_table(parquet).numbers("x")
    for method in METHODS:
        yield method, lambda method=method: run(method)
    fit = fits["auto"]
    yield "1,000 posterior draws", lambda: run(ev.Quadrature(draws=1000))
    yield "interval", fit.interval
    yield "restored", lambda: fit.restored
    yield "predict", lambda: fit.predict(true)
    yield "predict from a reading", lambda: fit.predict_from_reading(true)
    yield "predict a new y", lambda: fit.predict_new_y(true)
    yield "predict the true input", lambda: fit.predict_true_input(data["y"])
    yield "derive", lambda: fit.derive("log(lag)/rate")
    yield "save", lambda: fit.save(saved)
    yield "load", lambda: ev.load(saved)
    yield "report", lambda: fit.to_html(folder / "fit.html")
    yield "eivppl --help", lambda: command("--help")
    yield "eivppl fit", lambda: command("fit", csv, FORMULA, *FLAGS)
    yield "eivppl predict", lambda: command("predict", saved, csv)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[10, 1000, 100_000])
    sizes, table = parser.parse_args().rows, {}
    with tempfile.TemporaryDirectory() as folder:
        # A first pass pays for the imports.
        for rows in [30, *sizes]:
            for name, step in steps(rows, Path(folder)):
                began = cpu()
                step()
                table.setdefault(name, {})[rows] = cpu() - began
                print(rows, name, f"{table[name][rows]:.2g}", file=sys.stderr)
    print(
        "| Step |", " | ".join(f"{rows:,} rows" for rows in sizes), "|\n|---|" + "--:|" * len(sizes)
    )
    for name, seconds in table.items():
        print(f"| {name} |", " | ".join(f"{seconds[rows]:.3f}" for rows in sizes), "|")


if __name__ == "__main__":
    main()
