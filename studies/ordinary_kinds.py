"""Random designs of the kinds of data that people have, each with a strength from 0 to 1.

At strength 0 a kind leaves the data clean. At about 2/3 it is as in the examples that motivated
it, and at 1 it is half as strong again. A kind of input can be paired with a kind of noise.
"""

from dataclasses import dataclass, field

import numpy as np

from eivppl.curves.formula import Formula

# Each curve with the ranges of its true parameters. All are positive for x* from 0.2 to 5.
CURVES = {
    "tuning": {
        "a + b*x": {"a": (0.5, 2), "b": (1, 3)},
        "a*exp(-b*x)": {"a": (5, 50), "b": (0.3, 0.7)},
        "a*x^b": {"a": (1, 4), "b": (0.6, 1.8)},
        "a*x/(b + x)": {"a": (5, 15), "b": (1, 3)},
    },
    "fresh": {
        "a + b*x": {"a": (0.5, 2), "b": (1, 3)},
        "a*(1 - exp(-b*x))": {"a": (5, 15), "b": (0.4, 0.9)},
        "a + b*x^2": {"a": (0.5, 3), "b": (0.3, 1)},
        "a/(1 + b*x)": {"a": (5, 20), "b": (0.5, 1.5)},
        "a/(1 + exp(-b*(x - c)))": {"a": (5, 15), "b": (1.2, 2), "c": (1.7, 2.5)},
    },
}
WIDE_CURVES = {
    "tuning": {"a + b*log(x)": {"a": (3, 6), "b": (0.5, 2)}},
    "fresh": {
        "a + b*log10(x)": {"a": (3, 6), "b": (1, 4)},
        "a*x^b": {"a": (1, 4), "b": (0.1, 0.25)},
    },
}
WHOLE_LINE_CURVES = {
    "tuning": {
        "a + b*x + c*x^2": {"a": (0, 2), "b": (1, 2), "c": (0.1, 0.4)},
        "a*x/sqrt(b + x^2)": {"a": (1.5, 3), "b": (1, 4)},
    },
    "fresh": {
        "a + b*x": {"a": (0, 2), "b": (1, 3)},
        "a*tanh(x/sqrt(b))": {"a": (1.5, 3), "b": (1.2, 4)},
    },
}


@dataclass
class Design:
    """True values and the sds that go with them. `told` holds what the fit is given instead."""

    rng: np.random.Generator
    curves: str
    formula: str = ""
    truth: dict[str, float] = field(default_factory=dict)
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    told: dict[str, object] = field(default_factory=dict)

    def plain(self, rows=(50, 300)):
        rng = self.rng
        self.n = int(np.exp(rng.uniform(np.log(rows[0]), np.log(rows[1] + 1))))
        self.pick(CURVES)
        laws = [rng.uniform(0.3, 5, self.n), 0.3 + rng.gamma(4, 0.5, self.n)]
        self.x = laws[rng.integers(2)]
        self.sx = rng.uniform(0.05, 0.25) * self.x.std()
        return self

    def pick(self, pools):
        pool = pools[self.curves]
        self.formula = list(pool)[self.rng.integers(len(pool))]
        self.truth = {name: self.rng.uniform(*ends) for name, ends in pool[self.formula].items()}

    def curve(self):
        inputs = {"x": self.x} | self.covariates
        formula = Formula(self.formula, list(inputs), list(self.truth))
        return formula.value(list(inputs.values()), np.array(list(self.truth.values())))[0]


def few_rows(design, strength):
    design.plain((6, 15))
    design.x = np.linspace(0.4, 5, design.n)
    design.sx = design.rng.uniform(0.02, 0.1)


def some_rows(design, strength):
    design.plain((10, 40))
    design.sx = design.sx * design.rng.uniform(0.7, 1.5, design.n)


def many_rows(design, strength):
    design.plain((100, 300))


def decades(design, strength):
    design.plain().pick(WIDE_CURVES)
    top = 1 + 6 * strength
    design.x = 10 ** design.rng.uniform(0, top, design.n)
    design.sx = 0.3 * 10 ** (0.3 * top * design.rng.uniform(0.5, 1))


def dilution(design, strength):
    rng, fold = design.rng, 1.4 + 2.4 * strength
    doses = 0.01 * fold ** np.arange(10)
    design.x = np.repeat(doses, rng.integers(3, 8))
    design.n, design.formula = len(design.x), "a/(1 + (c/x)^b)"
    design.truth = {"a": 100, "b": rng.uniform(0.8, 1.6), "c": 0.01 * fold ** rng.uniform(3.5, 5.5)}
    floor = 0.01 * (0.1 + 0.3 * fold**2.2)
    design.sx = np.hypot(0.05 * design.x, floor)
    if rng.random() < 0.5:
        design.told["sx"] = lambda x: np.hypot(0.05 * x, floor)
    design.noise_share = rng.uniform(0.03, 0.06)


def bars_follow_truth(design, strength):
    rng = design.plain().rng
    standard = (design.x - design.x.mean()) / design.x.std()
    slope = 0.9 * strength * rng.choice([-1, 1])
    jitter = rng.uniform(0.1, 0.4) * rng.standard_normal(design.n)
    design.sx = 0.3 * design.x.std() * np.exp(slope * standard.clip(-2.5, 2.5) + jitter)


def curved_covariate(design, strength):
    rng = design.plain().rng
    z = rng.standard_normal(design.n) if rng.random() < 0.5 else rng.uniform(-2, 2, design.n)
    bend = z**2 if design.curves == "tuning" or rng.random() < 0.5 else 2 * np.cos(1.2 * z)
    design.x = 3 + 1.5 * strength**2 * bend + 0.3 * z + rng.normal(0, 0.6, design.n)
    design.formula, design.covariates, design.sx = "a + b*x + c*z + d*z^2", {"z": z}, 0.4
    design.truth = {"a": 3, "b": rng.uniform(1, 2), "c": rng.uniform(-1, 1), "d": rng.uniform(0, 1)}


def set_points(design, strength):
    design.plain()
    levels = round(30 * (4 / 30) ** strength)
    design.x = np.resize(np.linspace(0.5, 5, levels), design.n)
    design.sx = design.rng.uniform(0.1, 0.35)


def heavy_tailed_inputs(design, strength):
    design.plain().pick(WHOLE_LINE_CURVES)
    design.x = design.rng.standard_t(1 / (0.03 + 0.97 * strength), design.n)
    design.sx, design.noise = 0.4, design.rng.uniform(0.2, 0.4)


def mostly_noise(design, strength):
    design.plain((50, 150))
    design.formula, design.truth = "a + b*x", {"a": 12, "b": design.rng.uniform(1, 3)}
    design.x = design.rng.normal(0, 1, design.n)
    design.sx = np.sqrt((0.02 + 0.6 * strength) / (0.98 - 0.6 * strength))


def scatter(design, strength, f):
    design.scatter = 2.5 * strength * np.hypot(np.mean(design.sy), design.carried)


def share_of_reading(design, strength, f):
    share = 0.02 + 0.13 * strength
    design.sy, design.told["sy"] = share * np.abs(f), lambda y: share * np.abs(y)
    if design.x.min() > 0 and not np.ndim(design.sx):
        design.sx, design.told["sx"] = share / 2 * design.x, lambda x: share / 2 * np.abs(x)


def root_of_reading(design, strength, f):
    # The weakest row holds from 1,000 counts down to 10.
    count = max(f.min(), f.max() / 30) / 10 ** (3 - 2 * strength)
    design.draw = lambda: count * np.maximum(design.rng.poisson(f / count), 1)
    design.told["sy"] = lambda y: np.sqrt(count * y)


def growing_scatter(design, strength, f):
    power = design.rng.uniform(0.6, 1.2)
    design.scatter = 0.22 * strength * f.mean() * (f / f.mean()) ** power


def growing_noise(design, strength, f):
    design.sy = 0.15 * f.mean() * (f / f.mean()) ** (1.3 * strength)
    design.told["sy"] = None


def mistyped(design, strength, f):
    design.slips = design.rng.integers(1, 3), "xy"[design.rng.integers(2)], 12 * strength**2


INPUTS = (
    *(decades, dilution, bars_follow_truth, curved_covariate),
    *(set_points, heavy_tailed_inputs, mostly_noise),
)
NOISES = (scatter, share_of_reading, root_of_reading, growing_scatter, growing_noise, mistyped)


def plain(design, strength):
    design.plain()


KINDS = {
    "few rows, no scatter": (few_rows, None),
    "many rows, no scatter": (many_rows, None),
    "few rows, real scatter": (some_rows, scatter),
    **{kind.__name__.replace("_", " "): (kind, None) for kind in INPUTS},
    **{kind.__name__.replace("_", " "): (plain, kind) for kind in NOISES[1:]},
    "pairs": None,
}


def draw(kind, curves, rng):
    """Return a random design's formula, truth, data, options, strength and description."""
    inputs, noise = KINDS[kind] or (None, None)
    # Only a positive signal can have noise in proportion to it.
    while inputs is None or (inputs is heavy_tailed_inputs and noise in NOISES[1:5]):
        inputs, noise = INPUTS[rng.integers(len(INPUTS))], NOISES[rng.integers(len(NOISES))]
    design, (strength, other) = Design(rng, curves), rng.random(2)
    inputs(design, strength if KINDS[kind] else other)
    f = design.curve()
    if noise in NOISES[1:5]:
        while f.min() <= 0:
            inputs(design, strength if KINDS[kind] else other)
            f = design.curve()
    share = getattr(design, "noise_share", rng.uniform(0.03, 0.2))
    design.sy, design.scatter = getattr(design, "noise", share * f.std()), 0.0
    design.carried = np.median(design.sx) * min(f.std() / design.x.std(), 1e3)
    if noise:
        noise(design, strength, f)
    total = np.hypot(design.sy, design.scatter)
    y = design.draw() if hasattr(design, "draw") else rng.normal(f, total)
    data = {"x": rng.normal(design.x, design.sx), "y": y} | design.covariates
    options = {}
    for name, variable in (("sx", "x"), ("sy", "y")):
        told = design.told.get(name, getattr(design, name))
        options[name] = told(data[variable]) if callable(told) else told
    if hasattr(design, "slips"):
        count, variable, size = design.slips
        low, high = np.quantile(data[variable], [0.16, 0.84])
        rows = rng.choice(design.n, count, replace=False)
        data[variable][rows] += size * (high - low) / 2 * rng.uniform(0.7, 1.3, count)
    if design.covariates:
        options["sx"] = {"x": options["sx"], "z": 0}
    label = f"{inputs.__name__} + {noise.__name__}" if noise else inputs.__name__
    return f"y ~ {design.formula}", design.truth, data, options, strength, label


def _two_groups(rng, n):
    low = rng.random(n) < 0.6
    return rng.normal(np.where(low, -1, 1.2), np.where(low, 0.5, 0.6))


# The scorecard's designs: curve, truth, true inputs, sx, sy, and whether the fit is told sy.
FIXED = {
    "decay": ("a*exp(-b*x)", (2, 3), lambda rng: rng.uniform(0, 1, 100), 0.05, 0.1, True),
    "noisy-decay": ("a*exp(-b*x)", (2, 3), lambda rng: rng.uniform(0, 1, 500), 0.15, 0.1, True),
    "line": ("a + b*x", (1, 5), lambda rng: rng.exponential(8, 1000), 1, 2.83, False),
    "wave": ("a*sin(b*x)", (2, 1.5), lambda rng: rng.gamma(3, 0.7, 500), 0.4, 0.3, True),
    "dose": (
        *("a/(1 + exp(-b*(x - c)))", (1, 3, 0.2)),
        *(lambda rng: _two_groups(rng, 300), 0.4, 0.05, False),
    ),
    "calibration": ("a*x/(b + x)", (10, 4), lambda rng: np.arange(1.0, 13), 0.1, 0.1, True),
}


def draw_fixed(name, rng):
    """Return the same as `draw` for one of the scorecard's designs."""
    formula, truth, inputs, sx, sy, told = FIXED[name]
    design = Design(rng, "", formula, dict(zip("abc", truth, strict=False)))
    design.x = inputs(rng)
    data = {"x": rng.normal(design.x, sx), "y": rng.normal(design.curve(), sy)}
    return f"y ~ {formula}", design.truth, data, {"sx": sx, "sy": sy if told else None}, 0.0, name
