"""Look for slow corners: seconds for every step at 10, 1,000 and 100,000 rows.

uv run python benchmarks/corners.py                # the steps, in about five minutes
uv run python benchmarks/corners.py --features     # each kind of measurement, by the command
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl

import eivppl as ev
from eivppl.data import read_table
from eivppl.methods.registry import make_method

# Not a curve or a population that anything was tuned on.
FORMULA = "y ~ top*exp(-lag*exp(-rate*x))"
NOISE = {"sx": 1.5, "sy": 0.25}
FLAGS = ["--sx", "1.5", "--sy", "0.25"]
METHODS = ["auto", "naive", "odr", "linearised", "simex", "regression-calibration", "sem"]
MOST_NUTS_ROWS = 10_000
SPEC = """
seed = 1
repeats = 4
methods = ["auto", "odr"]
[designs.growth]
curve = "{formula}"
truth = {{ top = 10, lag = 5, rate = 0.07 }}
n = {rows}
population.x = {{ law = "uniform", low = 0, high = 80 }}
sx = 1.5
sy = 0.25
"""
# What each kind of measurement adds to the command line, or puts in place of FLAGS' part.
FEATURES = {
    "sx by row": "--sx sx --sy 0.25",
    "relative x": "--sx Relative(0.04) --sy 0.25",
    "asymmetric x": "--sx Asymmetric(sx,wide_sx) --sy 0.25",
    "berkson": "--sx Berkson(1.5) --sy 0.25",
    "x replicates": "--replicates x=x1,x2 --sy 0.25",
    "sx prior": "--sx GammaPrecision(1.5,10) --sy 0.25",
    "estimated sy": "--sx 1.5",
    "asymmetric y": "--sx 1.5 --sy Asymmetric(sy,wide_sy)",
    "student-t": "--sx 1.5 --sy 0.25 --response student-t",
    "y limits": "--sx 1.5 --sy 0.25 --y censored --limit flag",
    "rho": "--sx 1.5 --sy 0.25 --rho 0.1",
}


def simulate(rows):
    rng = np.random.default_rng(rows)
    true = 80 * rng.beta(1.5, 2, rows)
    x = rng.normal(true, 1.5)
    return rng, true, {"x": x, "y": rng.normal(10 * np.exp(-5 * np.exp(-0.07 * true)), 0.25)}


def command(*arguments):
    words = [sys.executable, "-m", "eivppl", *map(str, arguments)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def steps(rows, folder):
    _, true, data = simulate(rows)
    csv, parquet, saved = (folder / name for name in ("data.csv", "data.parquet", "fit.nc"))
    pl.DataFrame(data).write_csv(csv)
    pl.DataFrame(data).write_parquet(parquet)
    (spec := folder / "spec.toml").write_text(SPEC.format(formula=FORMULA, rows=rows))
    problem, fits = ev.Problem(FORMULA, data, **NOISE), {}

    def run(method):
        # The automatic choices are charged to the default alone.
        fits[method] = make_method(method).fit(problem, seed=0)

    yield "read CSV", lambda: read_table(csv).numbers("x")
    yield "read Parquet", lambda: read_table(parquet).numbers("x")
    for method in METHODS:
        yield method, lambda method=method: run(method)
    fit = fits["auto"]
    yield "1,000 posterior draws", lambda: run(ev.Quadrature(draws=1000))
    if rows <= MOST_NUTS_ROWS:
        yield "nuts, with compiling", lambda: run("nuts")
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
    yield "`eivppl --help`", lambda: command("--help")
    yield "`eivppl fit`", lambda: command("fit", csv, FORMULA, *FLAGS)
    yield "`eivppl predict`", lambda: command("predict", saved, csv)
    yield (
        "`eivppl compare`, with its report",
        lambda: command("compare", csv, FORMULA, *FLAGS, "-o", folder / "compare.html"),
    )
    yield "`eivppl study`, eight fits", lambda: command("study", spec, "-o", folder / str(rows))


def features(rows, folder):
    rng, true, data = simulate(rows)
    sx, low = rng.uniform(1.3, 1.7, rows), data["y"] < 0.5
    data |= {"sx": sx, "wide_sx": 1.2 * sx, "sy": 0.23, "wide_sy": 0.28}
    data |= {"x1": data["x"], "x2": rng.normal(true, 1.5)}
    data |= {"censored": np.maximum(data["y"], 0.5), "flag": np.where(low, "upper", "")}
    table, csv = pl.DataFrame(data), folder / "data.csv"
    for name, flags in FEATURES.items():
        readings = {"x": rng.normal(true, 0.04 * true)} if "Relative" in flags else {}
        unused = ["x"] if "replicates" in flags else []
        table.with_columns(**readings).drop(unused).write_csv(csv)
        curve = FORMULA.removeprefix("y ~ ")
        yield name, lambda flags=flags, curve=curve: command("fit", csv, curve, *flags.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[10, 1000, 100_000])
    parser.add_argument("--features", dest="work", action="store_const", const=features)
    arguments = parser.parse_args()
    sizes, table = arguments.rows, {}
    with tempfile.TemporaryDirectory() as folder:
        # A first pass pays for the imports.
        for rows in [30, *sizes]:
            for name, step in (arguments.work or steps)(rows, Path(folder)):
                began = perf_counter()
                step()
                table.setdefault(name, {})[rows] = cell = f"{perf_counter() - began:.3f}"
                print(rows, name, cell, file=sys.stderr)
    print(
        "| Step |", " | ".join(f"{rows:,} rows" for rows in sizes), "|\n|---|" + "--:|" * len(sizes)
    )
    for name, seconds in table.items():
        print(f"| {name} |", " | ".join(seconds.get(rows, "not run") for rows in sizes), "|")


if __name__ == "__main__":
    main()
