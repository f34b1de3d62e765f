"""Save a fit and a study of each kind with eivppl 0.1.0, and record what it gives on loading them.

    git worktree add ../release 1f7deb2
    PYTHONPATH=../release python tests/released/make.py

The files stand for those that users hold, so one that exists is never written again.
"""

import hashlib
import json
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from questions import QUESTIONS, bent, function_of, plain, stored

import eivppl as ev

HERE = Path(__file__).parent
RELEASE_DIGEST = "c05771c91f6412ce"
ROWS = 30


def table():
    rng = np.random.default_rng(1)

    def noise(sd):
        return rng.normal(0, sd, ROWS)

    true, u = 3 + noise(0.7), 1 + noise(1)
    x, y = true + noise(0.2), 1 + 2 * true + noise(0.3)
    row = np.arange(ROWS)
    columns = {
        "x": x,
        "x2": np.where(row % 4, true + noise(0.2), np.nan),
        "u": u + noise(0.1),
        "y": y,
        "y2": 1 + 2 * true + noise(0.3),
        "w": 5 - true + noise(0.2),
        "gappy": np.where(row % 5, 5 - true + noise(0.2), np.nan),
        "plane": y + 0.5 * u,
        "wide": y + noise(1),
        "wild": y + 5 * (row == 3) + 0.3 * rng.standard_t(3, ROWS),
        "decay": 9 * np.exp(-0.5 * true) + noise(0.1),
        "wave": 7 + 2 * np.sin(1.2 * (true - 3)) + noise(0.3),
        "event": 1.0 * (rng.random(ROWS) < 1 / (1 + np.exp(6 - 2 * true))),
        "hits": rng.poisson(np.exp(0.5 + 0.6 * true)),
        "bursts": rng.poisson(np.exp(0.5 + 0.6 * true) * rng.gamma(4, 1 / 4, ROWS)),
        "sx": rng.uniform(0.15, 0.25, ROWS),
        "sy": rng.uniform(0.25, 0.35, ROWS),
        "r": rng.uniform(0, 0.5, ROWS),
        "xcut": np.minimum(x, 3.6),
        "xflag": np.where(x > 3.6, ">", ""),
        "ycut": np.maximum(y, 6),
        "yflag": np.where(y < 6, "upper", ""),
        "clumped": x + 4 * (row % 2),
        "clumped_y": y + 8 * (row % 2) + 0.5 * u,
        "date": np.datetime64("2024-01-01") + (x * 86400).astype("timedelta64[s]"),
        "Dose (mg/L)": x,
        "<a/b>": y,
    }
    return columns | {"some_exact": np.where(row % 3, columns["sx"], 0)}


class Polyfit(ev.Method):
    def run(self, problem, rng, progress):
        x, y = problem.columns["x"], problem.columns["y"]
        (b, a), covariance = np.polyfit(x, y, 1, w=1 / problem.sds["y"], cov="unscaled")
        return ev.fit_from_estimates(problem, {"b": b, "a": a}, covariance)


class RandomWalk:
    def init(self, target, rng):
        return ev.State(target.linearised_proposal.draw(rng))

    def step(self, target, state, rng):
        here = state.position
        there = here + rng.standard_normal(here.shape)
        gain = target.log_density(there) - target.log_density(here)
        accepted = np.log(rng.random(target.shape)) < gain
        return ev.State(np.where(accepted, there, here)), ev.Report(accepted)


def extend(model):
    import pymc as pm

    pm.Deterministic("root", -model["a"] / model["b"])


TABLE = table()
GROUPED = {name: np.concatenate([TABLE[name], TABLE[f"{name}2"]]) for name in "xy"}
GROUPED["who"] = [f"é/{row % ROWS}" for row in range(2 * ROWS)]
DRAWS = ev.Quadrature(draws=400)
NUTS = {"draws": 300, "chains": 2, "cores": 1}
DECAY = {"curve": "decay ~ a*exp(-b*x)", "sy": 0.1}
TWO = "y ~ a + b*x; gappy ~ c - d*x"
PLANE = "plane ~ a + b*x + c*u"
BINARY = {"curve": "event ~ a + b*x", "response": "binary", "sy": None}
RELATIVE = {"sx": ev.Relative(0.07), "sy": ev.Relative(0.05)}
SHAPES = {"spline": ev.Spline(4), "kernel": ev.Kernel(4), "network": ev.Network(2)}

# Each changes `ev.fit("y ~ a + b*x", TABLE, sx=0.2, sy=0.3)`.
FITS = {
    "default": DECAY,
    "draws": DECAY | {"method": DRAWS, "sy": None},
    **{
        method: DECAY | {"method": method}
        for method in ("odr", "naive", "linearised", "simex", "regression-calibration")
    },
    **{
        f"sem-{sampler}": DECAY | {"method": f"sem:{sampler}", "population": "normal"}
        for sampler in ("one-step", "metropolis", "accept-reject")
    },
    "sem-mixture": {"method": ev.SEM(tolerance=0.1), "population": ev.Mixture(2), "sy": None},
    "sem-paper": {
        "method": ev.SEM(ev.OneStep("paper"), draws=1, tolerance=0.15),
        "population": "flat",
        "priors": "flat",
    },
    "sem-own-sampler": {"method": ev.SEM(RandomWalk(), tolerance=0.1)},
    "nuts": {"method": ev.NUTS(**NUTS), "population": "normal"},
    "nuts-extended": {"method": ev.NUTS(**NUTS, model=extend), "population": "normal"},
    "own-method": {"method": Polyfit()},
    "failed-unidentified": {"curve": "y ~ a + b*c*x"},
    "failed-budget": {"method": ev.SEM(max_evaluations=20_000)},
    "exact-x": {"sx": 0, "sy": None},
    "sds-by-row": {"sx": "some_exact", "sy": TABLE["sy"]},
    "estimated-sy": {"curve": "wide ~ a + b*x", "sy": None},
    "prior-on-sx": {"sx": ev.GammaPrecision(0.2)},
    "prior-on-sx-naive": {"sx": ev.GammaPrecision(0.2), "method": "naive"},
    "relative": {"sx": ev.Relative(0.07), "sy": ev.Relative()},
    "asymmetric": {"sx": ev.Asymmetric(0.15, "sx"), "sy": ev.Asymmetric(0.4, 0.25)},
    "berkson": {"sx": ev.Berkson(0.2)},
    "student": {"curve": "wild ~ a + b*x", "response": ev.StudentT(4)},
    "student-estimated": {"curve": "wild ~ a + b*x", "response": "student-t"},
    "binary": BINARY,
    "binary-draws": BINARY | {"method": DRAWS},
    "count": {"curve": "hits ~ a + b*x", "response": "count", "sy": None},
    "count-scatter": {
        "curve": "bursts ~ a + b*x",
        "response": "count",
        "sy": None,
        "scatter": True,
    },
    "scatter": {"curve": "wide ~ a + b*x"},
    "rho": {"rho": 0.4},
    "rho-odr": {"sx": "sx", "sy": "sy", "rho": "r", "method": "odr"},
    "rho-naive": {"rho": 0.4, "method": "naive"},
    "row-covariance": {
        "method": "odr",
        "sx": None,
        "sy": None,
        "covariance": {"x": 0.03 * np.eye(ROWS) + 0.01, "y": 0.07 * np.eye(ROWS) + 0.02},
    },
    "limits-y": {"curve": "ycut ~ a + b*x", "limit": list(TABLE["yflag"])},
    "limits-both": {"curve": "ycut ~ a + b*xcut", "limit": {"xcut": "xflag", "ycut": "yflag"}},
    "limits-relative": RELATIVE | {"curve": "ycut ~ a + b*x", "limit": "yflag"},
    "limits-relative-draws": RELATIVE
    | {"curve": "ycut ~ a + b*x", "limit": "yflag", "method": DRAWS},
    "replicates": {"sx": None, "replicates": {"x": ["x", "x2"]}},
    "groups": {"data": GROUPED, "group": "who", "sx": None, "sy": None},
    "two-inputs": {"curve": PLANE, "sx": {"x": 0.2, "u": 0.1}, "population": "normal"},
    "two-outputs": {"curve": "y ~ a + b*x; w ~ c - d*x", "sy": {"y": 0.3, "w": 0.2}},
    "missing-outputs": {"curve": TWO, "rho": {("y", "gappy"): 0.2, "x,y": 0.1}},
    "missing-outputs-draws": {"curve": TWO, "method": DRAWS},
    "rows-left-out": {"curve": "gappy ~ a + b*x2"},
    "population-flat": {"population": "flat", "priors": "flat"},
    "population-fixed": {"population": ev.FixedPopulation([2.5, 3.5], [0.5, 0.6], [0.4, 0.6])},
    "population-chosen": {"curve": "clumped_y ~ a + b*clumped", "sy": 0.6},
    "mixture-covariate": {
        "curve": "clumped_y ~ a + b*clumped + c*u",
        "sx": {"clumped": 0.2, "u": 0},
        "population": ev.Mixture(2),
    },
    "priors": {
        "curve": PLANE,
        "sx": {"x": ev.LogNormal(-1.6, 0.2), "u": 0},
        "sy": None,
        "priors": {
            "a": ev.Normal(1, 0.5),
            "b": ev.Gamma(4, 2),
            "c": ev.Uniform(0, 2),
            "sy": ev.HalfNormal(0.5),
        },
    },
    "bounds-and-fixed": {
        "curve": PLANE,
        "sx": {"x": 0.2, "u": 0},
        "fixed": {"a": 1},
        "bounds": {"b": (0, None), "c": (0, 0.3)},
        "start": {"b": 2},
    },
    "awkward-names": {"curve": "`<a/b>` ~ a + b*`Dose (mg/L)`"},
    "dates": {"curve": "y ~ a + b*(date - 19723)"},
    "function": {"curve": bent},
    **{name: {"curve": shape, "y": "wave"} for name, shape in SHAPES.items()},
    **{
        f"{name}-sem": {"curve": shape, "y": "wave", "method": "sem"}
        for name, shape in SHAPES.items()
    },
    "spline-draws": {
        "curve": SHAPES["spline"],
        "y": "wave",
        "method": DRAWS,
        "population": "normal",
    },
    "network-naive": {"curve": SHAPES["network"], "y": "wave", "method": "naive", "sy": None},
}


def new_rows(name, fit):
    """Return the arguments of the questions: two points near the data, and any sds they need."""
    columns, curve = fit.problem.columns, fit.problem.curve

    def near(names):
        return {n: np.nanquantile(columns[n], [0.3, 0.8]).round(2).tolist() for n in names}

    by_row = {"sx": [0.18, 0.22], "sy": [0.28, 0.32], "r": [0.1, 0.3], "some_exact": [0, 0.2]}
    new = {
        "x": near(curve.inputs) | by_row,
        "y": near([*curve.inputs[1:], *curve.outputs]) | by_row,
        "reading": {"sx": 0.2} if name == "row-covariance" else {},
        "y_noise": {"sy": 0.3} if name in ("row-covariance", "sds-by-row") else {},
        "quantity": " / ".join(fit.parameters[:2]),
    }
    if name.startswith("binary"):
        new["y"] = {"event": [0.3, 0.5]}
    several = {"input": curve.inputs[0]} if len(curve.inputs) > 1 else {}
    if len(curve.outputs) > 1:
        at = fit.predict(new["x"]).estimate.transpose("output", "point").values.round(1)
        new["y"] = dict(zip(curve.outputs, at.tolist(), strict=True))
    return new | {"inverse": new["y_noise"] | several}


def save_fit(path, options):
    given = {"curve": "y ~ a + b*x", "data": TABLE, "sx": 0.2, "sy": 0.3, "seed": 1} | options
    try:
        fit = ev.fit(**given)
    except ev.FitError as error:
        fit = error.partial
    assert fit.converged != path.stem.startswith("failed"), fit.failure
    fit.save(path)


def record_answers(path):
    fit = ev.load(path, function_of(path.stem))
    record = {"stored": stored(fit), "new": new_rows(path.stem, fit), "answers": {}}
    for question, ask in QUESTIONS.items():
        # A question that the release refuses binds no later one.
        with suppress(ev.InputError):
            record["answers"][question] = plain(ask(fit, record["new"]))
    write_json(path.with_suffix(".json"), record)


class Stopped(Exception):
    pass


def stop_half_way(done, total):
    if 2 * done >= total:
        raise Stopped


def save_study(folder):
    """Run the spec.toml in a folder, and keep all that it writes but the report."""
    with tempfile.TemporaryDirectory() as scratch:
        output, progress = Path(scratch), stop_half_way if folder.name == "unfinished" else None
        with suppress(Stopped):
            ev.run_study(folder / "spec.toml", output, workers=1, progress=progress)
        (output / "report.html").unlink(missing_ok=True)
        shutil.copytree(output, folder, dirs_exist_ok=True)
        with closing(sqlite3.connect(output / "repeats.sqlite")) as database:
            (saved,) = database.execute("SELECT count(*) FROM outcomes").fetchone()
        if progress:
            ev.run_study(folder / "spec.toml", output, workers=1)
        dataset = ev.load_results(output)
    record = {"saved": saved, "results": plain(dataset), "attrs": plain(dataset.attrs)}
    record["dimensions"] = {name: array.dims for name, array in dataset.variables.items()}
    write_json(folder / "answers.json", record)


def write_json(path, record):
    """Write a line for each key of the first two levels, so that a change can be read in a diff."""
    text = json.dumps(record, indent=1, ensure_ascii=False)
    path.write_text(re.sub(r"\n {3,}|\n {2}(?=[\]}])", "", text) + "\n", encoding="utf-8")


def source_digest():
    files = sorted(Path(ev.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


if __name__ == "__main__":
    if source_digest() != RELEASE_DIGEST:
        raise SystemExit(f"{ev.__file__} is not eivppl 0.1.0 as it was released.")
    for name, options in FITS.items():
        if not (path := HERE / "fits" / f"{name}.nc").exists():
            save_fit(path, options)
    # These include earliest.nc, which is older than this script.
    for path in HERE.glob("fits/*.nc"):
        if not path.with_suffix(".json").exists():
            record_answers(path)
    for spec in HERE.glob("studies/*/spec.toml"):
        if not spec.with_name("answers.json").exists():
            save_study(spec.parent)
