"""How often the 95% intervals of the four predictions, and of a derived quantity, hold the truth.

Run as `python studies/prediction_coverage.py [repeats]`. Each repeat simulates one data set to
fit and 40 new rows to predict.
"""

import sys

import numpy as np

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


def main(repeats):
    print("| case | curve | from reading | new y | true input | derived | failed fits |")
    print("|---|---|---|---|---|---|---|")
    for name, case in CASES.items():
        shares = []
        for seed in range(repeats):
            try:
                shares.append(repeat(*case, np.random.default_rng(seed)))
            except ev.FitError:
                continue
        cells = " | ".join(f"{100 * share:.1f}" for share in np.mean(shares, axis=0))
        print(f"| {name} | {cells} | {repeats - len(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
