"""The default fit's coverage, bias, width and failures on random designs of ordinary data.

    python studies/ordinary.py --repeats 1000 --workers 2 --output ordinary.csv

The fit is given a formula and error bars and nothing else. The "tuning" curves, with seeds under
a million, were used while the rules were chosen. The default is the other curves and seeds.
"""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from ordinary_kinds import FIXED, KINDS, draw, draw_fixed

import eivppl as ev

CLEAN = ("few rows, no scatter", "many rows, no scatter", "calibration", "decay")
CHOICES = ("error_bars", "growth", "wild_rows", "scale", "covariates")
STRENGTHS = ("weak", "middling", "strong")


def repeat(kind, curves, seed):
    """Return a row for each parameter of one random design."""
    rng = np.random.default_rng([seed, zlib.crc32(kind.encode())])
    drawn = draw_fixed(kind, rng) if kind in FIXED else draw(kind, curves, rng)
    formula, truth, data, options, strength, label = drawn
    common = {"kind": kind, "seed": seed, "design": label, "formula": formula}
    common |= {"strength": strength, "rows": len(data["x"])}
    try:
        fit = ev.fit(formula, data, **options)
        ends = fit.interval()
        # The true model of clean data is the one that takes the sds as stated.
        exact = kind in CLEAN and ev.fit(formula, data, **options, scatter=False).interval()
    except (ev.FitError, ev.InputError) as error:
        return [common | {"parameter": name, "failure": str(error)} for name in truth]
    common |= {name: bool(getattr(fit.resolved.choices, name)) for name in CHOICES}
    return [
        common
        | {
            "parameter": name,
            "covered": float(ends[name][0] <= value <= ends[name][1]),
            "error": (fit.estimates[name] - value) / (1 if kind in FIXED else fit.stderr[name]),
            "width": np.ptp(ends[name]) / np.ptp(exact[name]) if exact else np.nan,
            "failure": None,
        }
        for name, value in truth.items()
    ]


def summary(rows):
    """Return the range over parameters of each figure. A bias is in sds of the error."""
    by_name = rows.groupby("parameter")
    # A parameter that only some of a kind's curves have is judged if there are enough of them.
    judged = by_name.size() >= 0.4 * rows["seed"].nunique()
    coverage = 100 * by_name["covered"].mean()[judged]
    bias = (by_name["error"].mean() / by_name["error"].std())[judged]
    fits = rows.drop_duplicates("seed")
    width = by_name["width"].median().max()
    return pd.Series(
        {
            "fits": len(fits),
            "coverage": f"{coverage.min():.1f} to {coverage.max():.1f}",
            "bias": f"{bias.abs().max():.2f}",
            "failed": int(fits["failure"].notna().sum()),
            "width": "" if np.isnan(width) else f"{width:.2f}",
        }
    )


def tables(rows):
    whole = rows.groupby("kind", sort=False).apply(summary)
    graded = rows[~rows["kind"].isin([*CLEAN, *FIXED])]
    thirds = pd.cut(graded["strength"], np.linspace(0, 1, 4), labels=STRENGTHS)
    parts = graded.groupby(["kind", thirds], sort=False, observed=True).apply(summary)
    chosen = rows.drop_duplicates(["kind", "seed"]).set_index("kind")[list(CHOICES)].astype(float)
    return whole, parts[["coverage", "bias"]].unstack(), chosen.groupby("kind").mean().round(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--curves", choices=["fresh", "tuning"], default="fresh")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--kinds", nargs="+", default=[*KINDS, *FIXED], choices=[*KINDS, *FIXED])
    parser.add_argument("--output", type=Path, help="a CSV file of all repeats, which is added to")
    given = parser.parse_args()
    kept = given.output and given.output.exists()
    found = [pd.read_csv(given.output, low_memory=False)] if kept else []
    done = set(zip(found[0]["kind"], found[0]["seed"], strict=True)) if kept else set()
    with ProcessPoolExecutor(given.workers) as pool:
        for kind in given.kinds:
            seeds = range(given.first_seed, given.first_seed + given.repeats)
            jobs = [
                pool.submit(repeat, kind, given.curves, s) for s in seeds if (kind, s) not in done
            ]
            found.append(pd.DataFrame([row for job in jobs for row in job.result()]))
            if given.output:
                pd.concat(found).to_csv(given.output, index=False)
    for table in tables(pd.concat(found, ignore_index=True)):
        print(table.to_string(), end="\n\n")


if __name__ == "__main__":
    main()
