"""How often the default fit, given no start values, finds the best optimum.

Run as `python studies/optima.py [repeats] [first seed] [part of a case's name]`. Each case is
fitted as a formula and as a Python function. A fit is right if it is as good as least squares
from the truth or, where the curve jumps, if every estimate is within four standard errors of it.
"""

import sys
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

import eivppl as ev

SHAPES = {
    "Gaussians": "a{0}*exp(-0.5*((x - m{0})/w{0})**2)",
    "Lorentzians": "a{0}/(1 + ((x - m{0})/w{0})**2)",
}
FUNCTIONS = {name: getattr(np, name) for name in ("exp", "sin", "cos", "cosh", "log", "where")}


@dataclass(frozen=True)
class Case:
    """An expression in x, its true parameters, the true inputs, and the noise."""

    expression: str
    truth: dict
    x: np.ndarray
    sy: float
    sx: float = 0.0

    @property
    def function(self):
        source = f"lambda x, {', '.join(self.truth)}: {self.expression}"
        return eval(source, FUNCTIONS | {"pi": np.pi})

    def data(self, rng):
        y = self.function(self.x, **self.truth)
        return {"x": rng.normal(self.x, self.sx), "y": rng.normal(y, self.sy)}


def total(term, count, **values):
    """Return a constant and `count` numbered terms, with their true parameters."""
    expression = " + ".join(["c", *(term.format(i) for i in range(count))])
    truth = {f"{name}{i}": values[name][i] for i in range(count) for name in values}
    return expression, {"c": 1.0} | truth


def apart(rng, count, low, high, gap):
    """Draw sorted places that are at least `gap` apart."""
    return np.sort(rng.uniform(low, high - gap * (count - 1), count)) + gap * np.arange(count)


def peaks(shape, count):
    def draw(rng):
        a, w = rng.uniform(1, 4, count), rng.uniform(4, 10, count)
        curve = total(SHAPES[shape], count, a=a, m=apart(rng, count, 420, 680, 35), w=w)
        return Case(*curve, rng.uniform(400, 700, 300), 0.1)

    return draw


def narrow_line(rng):
    curve = total(SHAPES["Gaussians"], 1, a=[2.0], m=[rng.uniform(420, 780)], w=[0.5])
    return Case(*curve, np.linspace(400, 800, 2000), 0.1)


def sinusoids(count):
    def draw(rng):
        a, p = rng.uniform(0.5, 2, count), rng.uniform(-np.pi, np.pi, count)
        curve = total("a{0}*sin(w{0}*x + p{0})", count, a=a, w=apart(rng, count, 0.5, 8, 0.5), p=p)
        return Case(*curve, rng.uniform(0, 30, 300), 0.3)

    return draw


def blended(rng):
    """NIST's Gauss2, with fresh noise about its certified curve."""
    expression = "b1*exp(-b2*x) + b3*exp(-(x - b4)**2/b5**2) + b6*exp(-(x - b7)**2/b8**2)"
    values = [99.018, 0.010995, 101.88, 107.03, 23.579, 72.046, 153.27, 19.526]
    return Case(
        expression, {f"b{i + 1}": v for i, v in enumerate(values)}, np.arange(1.0, 251), 2.5
    )


def step(rng):
    truth = {"k": 6.0, "a": 1.0, "b": 3.0}
    return Case("where(x < k, a, b)", truth, rng.uniform(0, 10, 200), 0.2, 0.3)


def jump_and_bend(rng):
    truth = {"k": 5.0, "a": 1.0, "j": 2.0, "c": 0.1}
    return Case("where(x < k, a, a + j + c*(x - k)**2)", truth, rng.uniform(0, 10, 200), 0.2, 0.3)


def absorption(rng):
    """Theophylline's first subject. The fit is right only if it also names the other solution."""
    expression = "4.02*ka/V/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
    hours = np.array([0, 0.25, 0.57, 1.12, 2.02, 3.82, 5.1, 7.03, 9.05, 12.12, 24.37])
    return Case(expression, {"ka": 1.777, "V": 0.3693, "ke": 0.05395}, hours, 0.7)


CASES = {
    **{f"{count} {shape}": peaks(shape, count) for shape in SHAPES for count in range(2, 6)},
    "narrow line": narrow_line,
    "2 sinusoids": sinusoids(2),
    "3 sinusoids": sinusoids(3),
    "Gauss2": blended,
    "step": step,
    "jump and bend": jump_and_bend,
    "theophylline": absorption,
}


def is_right(case, data, fit):
    if "where" in case.expression:
        return all(abs(fit.estimates[n] - v) < 4 * fit.stderr[n] for n, v in case.truth.items())

    def residuals(theta, function=case.function):
        return (data["y"] - function(data["x"], *theta)) / case.sy

    best = least_squares(residuals, list(case.truth.values()), x_scale="jac")
    found = residuals([fit.estimates[name] for name in case.truth])
    has_twin = any("equally well" in note for note in fit.notes)
    # With noise on x, the default rightly differs from least squares.
    allowed = 2 * best.cost * (1.3 if case.sx else 1) + 1
    return found @ found < allowed and has_twin == ("ka" in case.truth)


def outcome(case, data, curve):
    try:
        with np.errstate(all="ignore"):
            fit = ev.fit(curve, data, sx=case.sx, sy=case.sy)
    except ev.FitError as error:
        return "called not identified" if "not identified" in str(error) else "failed"
    noted = any("pattern" in note for note in fit.notes)
    if is_right(case, data, fit):
        return "right, with a false alarm" if noted else "right"
    return "wrong, with a note" if noted else "wrong in silence"


def main(repeats=30, first=0, only="", cases=CASES):
    for name, draw in cases.items():
        for form in ("formula", "function"):
            if only not in f"{name} {form}":
                continue
            outcomes, began = Counter(), time.process_time()
            for seed in range(int(first), int(first) + int(repeats)):
                rng = np.random.default_rng([seed, *name.encode()])
                case = draw(rng)
                curve = f"y ~ {case.expression}" if form == "formula" else case.function
                outcomes[outcome(case, case.data(rng), curve)] += 1
            seconds = (time.process_time() - began) / int(repeats)
            counts = ", ".join(f"{count} {what}" for what, count in outcomes.most_common())
            print(f"{name:16}{form:10}{seconds:6.2f} s  {counts}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
