"""How often the 95% intervals of the four predictions, and of a derived quantity, hold the truth.

Run as `python studies/prediction_coverage.py [repeats]`. Each repeat simulates one data set to
fit and 40 new rows to predict. With `ordinary` after the repeats, each draws a random design of
ordinary_kinds.py instead, and predicts up to 20 rows that were kept from the fit.
"""

import sys
from functools import partial

import numpy as np
from ordinary_kinds import Design, draw

import eivppl as ev

NEW_ROWS = 40
LINE, DECAY = "y ~ a + b*x", "y ~ a*exp(-b*x)"
TRUTH = {LINE: {"a": 1.0, "b": 2.0}, DECAY: {"a": 10.0, "b": 0.5}}
DERIVED = {LINE: ("-a/b", -0.5), DECAY: ("a/b", 20.0)}
# Each case: the curve, the rows, the true noise, and what the fit is told differently.
CASES = {
    "line": (LINE, 100, {}, {}),
    "12 rows, sy estimated": (LINE, 12, {"sx": 0.1}, {"sy": None}),
    "decay": (DECAY, 100, {"sy": 0.1}, {}),
    "decay, posterior": (DECAY, 40, {"sy": 0.1}, {"method": ev.Quadrature(draws=1000)}),
    "odr, 8 rows": (LINE, 8, {"sx": 0.1}, {"method": "odr"}),
    "scatter": (LINE, 100, {"sy": 0.6}, {"sy": 0.3, "scatter": True}),
    "relative": (DECAY, 100, {"sx": ev.Relative(0.1), "sy": ev.Relative(0.1)}, {}),
    "asymmetric": (LINE, 100, {"sx": ev.Asymmetric(0.1, 0.3), "sy": ev.Asymmetric(0.5, 0.2)}, {}),
    "Berkson": (DECAY, 100, {"sx": ev.Berkson(0.2), "sy": 0.1}, {}),
    "rho": (LINE, 100, {"rho": 0.6}, {}),
    "Student-t": (LINE, 100, {"response": ev.StudentT(3)}, {}),
    "count": (DECAY, 100, {"response": "count", "sy": None}, {}),
}
# Each kind of ordinary data, with its repeats as a multiple of those asked for.
ORDINARY = {
    "few rows, real scatter": 6,
    "few rows, no scatter": 3,
    "growing noise": 2,
    "growing scatter": 2,
    **dict.fromkeys(("share of reading", "root of reading", "mistyped"), 1),
    **dict.fromkeys(("decades", "bars follow truth", "curved covariate"), 1),
}


def simulate(curve, rows, noise, rng):
    """Return true inputs, and measurements of them and of the curve."""
    true, berkson = 3 + 0.7 * rng.standard_normal(rows).clip(-4), None
    if isinstance(noise["sx"], ev.Berkson):
        berkson, true, noise = true, rng.normal(true, noise["sx"].sd), noise | {"sx": 0}
    data = ev.Problem(curve, {"x": true, "y": np.ones(rows)}, **noise).redraw(TRUTH[curve], rng)
    return true, data if berkson is None else data | {"x": berkson}


def covered(result, truth):
    """Return the share of intervals that hold the truth. One that is missing does not."""
    return float(((result.lower <= truth) & (truth <= result.upper)).mean())


def repeat(curve, rows, noise, told, rng):
    noise = {"sx": 0.2, "sy": 0.3} | noise
    fit = ev.fit(curve, simulate(curve, rows, noise, rng)[1], seed=1, **noise | told)
    true, new = simulate(curve, NEW_ROWS, noise, rng)
    value = fit.problem.curve.value([true], list(TRUTH[curve].values()))[0]
    value = np.exp(value) if fit.problem.response.discrete else value
    text, derived = DERIVED[curve]
    return [
        covered(fit.predict(true), value),
        covered(fit.predict_from_reading(new["x"]), value),
        covered(fit.predict_new_y(new["x"]), new["y"]),
        covered(fit.predict_true_input(new["y"], within=(-5, 30)), true),
        covered(fit.derive(text), derived),
    ]


def held_out(kind, rng):
    """Fit most rows of a random design. Return the hits of each prediction on the others."""
    design = Design(rng, "tuning")
    curve, _, data, options, _, _ = draw(kind, "tuning", rng, design)
    for name in [name for name, sd in options.items() if np.ndim(sd)]:
        data[name], options[name] = options[name], name
    true, value = design.x, design.curve()
    # A wild row is not to be predicted, so it stays with the fit.
    wild = np.abs(data["x"] - true) > 5 * design.sx
    wild |= (kind == "mistyped") & (np.abs(data["y"] - value) > 5 * design.sy)
    rows = rng.permutation(np.flatnonzero(~wild))[: min(design.n // 4, 20)]
    fit = ev.fit(curve, {n: np.delete(v, rows) for n, v in data.items()}, seed=1, **options)
    new = {name: values[rows] for name, values in data.items()}
    inverse = fit.predict_true_input(new, input="x")
    solved = inverse.solutions.values == 1
    return [
        covered(fit.predict(new | {"x": true[rows]}), value[rows]),
        covered(fit.predict_from_reading(new), value[rows]),
        covered(fit.predict_new_y(new), new["y"]),
        covered(inverse.isel(point=solved), true[rows][solved]) if solved.any() else np.nan,
        solved.mean(),
    ]


def repeated(trial, repeats):
    """Return the results of the repeats whose fits did not fail."""
    shares = []
    for seed in range(repeats):
        try:
            shares.append(trial(np.random.default_rng(seed)))
        except ev.FitError:
            continue
    return np.array(shares)


def simulated_cases(repeats):
    print("| case | curve | from reading | new y | true input | derived | failed fits |")
    print("|---|---|---|---|---|---|---|")
    for name, case in CASES.items():
        shares = repeated(partial(repeat, *case), repeats)
        cells = " | ".join(f"{100 * share:.1f}" for share in shares.mean(axis=0))
        print(f"| {name} | {cells} | {repeats - len(shares)} |", flush=True)


def ordinary_data(repeats):
    print("| kind | fits | curve | from reading | new y | true input | inverted | failed fits |")
    print("|---|---|---|---|---|---|---|---|")
    for kind, multiple in ORDINARY.items():
        shares = 100 * repeated(partial(held_out, kind), multiple * repeats)
        means, errors = np.nanmean(shares, axis=0), np.nanstd(shares, axis=0) / len(shares) ** 0.5
        cells = [f"{mean:.1f} ± {error:.1f}" for mean, error in zip(means, errors, strict=True)]
        row = [kind, len(shares), *cells[:4], f"{means[4]:.0f}", multiple * repeats - len(shares)]
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    table = ordinary_data if sys.argv[2:] == ["ordinary"] else simulated_cases
    table(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
