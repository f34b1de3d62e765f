"""Data with known truth for each feature, and for random combinations of features.

Nothing here calls eivppl's simulator or densities, so recovering the truth checks them both.
"""

from dataclasses import dataclass, field, replace

import numpy as np

import eivppl as ev
from eivppl.model.choices import Choices

# A combination takes at most one feature from each group.
GROUPS = {
    "input": (
        "sx by row",
        "exact rows",
        "relative x",
        "asymmetric x",
        "berkson",
        "x replicates",
        "groups",
        "sx prior",
        "x limits",
    ),
    "second input": ("two noisy inputs", "exact covariate"),
    "output": (
        "estimated sy",
        "scatter",
        "relative y",
        "asymmetric y",
        "y replicates",
        "student-t",
        "estimated nu",
        "binary",
        "count",
        "overdispersed count",
    ),
    "limits": ("y limits",),
    "second output": ("two outputs", "missing outputs"),
    "correlation": ("rho", "rho by row"),
    "population": ("mixture", "fixed population", "learned population"),
    "constraints": ("bounds", "fixed value", "flat priors", "stated priors"),
}
# These stay out of random combinations. Any choice that one needs is forced, so that its truth is
# that of the model fitted.
SINGLES = (
    "sd formula for x",
    "sd formula for y",
    "shared sd coefficient",
    "bars at the true value",
    "growth",
    "wild rows",
    "log scale",
    "asinh scale",
    "population terms",
    "unreported scatter",
)
FEATURES = [*(feature for group in GROUPS.values() for feature in group), *SINGLES]
DISCRETE = {"binary", "count", "overdispersed count"}
HEAVY = {"student-t", "estimated nu"}
REPLICATED = {"x replicates", "groups", "y replicates"}
SECOND_OUTPUT, CORRELATED = set(GROUPS["second output"]), set(GROUPS["correlation"])
# eivppl refuses a feature of one set together with a feature of the other.
CONFLICTS = [
    (CORRELATED, DISCRETE | REPLICATED | {"asymmetric x", "asymmetric y", "x limits"}),
    ({"y limits"}, DISCRETE | {"y replicates", "groups"}),
    ({"groups"}, HEAVY | {"asymmetric y", "y replicates"}),
]
SX, SY, SW, SV, RHO, NU = 0.2, 0.08, 0.15, 0.15, 0.5, 4.0


@dataclass
class Case:
    """A problem in the making, and the values that its data were drawn with."""

    features: frozenset[str]
    rows: int
    rng: np.random.Generator
    curve: str = ""
    data: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    truth: dict = field(default_factory=dict)

    def has(self, *features):
        return not self.features.isdisjoint(features)

    def force(self, **choices):
        self.options["adapt"] = replace(self.options.get("adapt", Choices()), **choices)

    def problem(self, **changes):
        return ev.Problem(self.curve, self.data, **self.options | changes)


def allowed(features):
    features = set(features)
    if features & CORRELATED and features & SECOND_OUTPUT and features & (HEAVY | {"y limits"}):
        return False
    return not any(features & first and features & second for first, second in CONFLICTS)


def random_combination(seed):
    """Return three or more features that can go together."""
    rng = np.random.default_rng(seed)
    while True:
        features = [str(rng.choice(group)) for group in GROUPS.values() if rng.random() < 0.55]
        if len(features) >= 3 and allowed(features):
            return tuple(features)


def simulate(features, rows, seed):
    """Draw a data set that has these features."""
    case = Case(frozenset(features), rows, np.random.default_rng(seed))
    case.options = {"sx": {}, "sy": {}, "limit": {}, "replicates": {}, "scatter": False}
    true_x, error = _first_input(case)
    true_v = _second_input(case, true_x)
    _outputs(case, true_x, true_v, error)
    _constraints(case)
    if case.has("groups"):
        _to_long_form(case)
    case.options = {key: value for key, value in case.options.items() if value != {}}
    return case


def _split_normal(rng, lower, upper, rows):
    """Draw true − measured for errors quoted as −lower +upper."""
    above = rng.random(rows) < upper / (lower + upper)
    return np.abs(rng.standard_normal(rows)) * np.where(above, upper, -lower)


def _population(case):
    """Draw the first input on its working scale."""
    centre, unit = (0.6, 0.4) if case.has("relative x") else (2.0, 1.0)
    weights, means, sds = np.array([[1.0], [0.0], [0.7]])
    case.options["population"] = "normal"
    if case.has(*GROUPS["population"]):
        weights, means, sds = np.array([[0.6, 0.4], [-0.6, 0.9], [0.3, 0.4]])
        case.options["population"] = ev.Mixture(2) if case.has("mixture") else "auto"
    means, sds = centre + unit * means, unit * sds
    if case.has("fixed population"):
        columns = [] if case.has("berkson") else [(means, sds)]
        columns += [([1.0, 1.0], [0.6, 0.6])] if case.has("two noisy inputs") else []
        if columns:
            stated = np.transpose(columns, (1, 2, 0))
            case.options["population"] = ev.FixedPopulation(*stated, weights)
    if case.has("log scale"):
        case.force(scale={"x": (0.0, 0.0)})
        return case.rng.lognormal(0.3, 0.8, case.rows)
    if case.has("asinh scale"):
        case.force(scale={"x": (centre, 0.3)})
        return centre + 0.3 * np.sinh(case.rng.normal(0, 0.8, case.rows))
    if case.has("population terms"):
        case.force(covariates=(("v", "v"),))
        case.data["v"], case.options["sx"]["v"] = case.rng.normal(1, 0.6, case.rows), 0.0
        return case.rng.normal(1.6 + (case.data["v"] - 1) ** 2, 0.5)
    part = case.rng.choice(len(weights), case.rows, p=weights)
    return case.rng.normal(means[part], sds[part])


def _first_input(case):
    """Measure x. Return its true values, and its errors in standard deviations."""
    rng, rows, data = case.rng, case.rows, case.data
    true, error, sx = _population(case), rng.standard_normal(rows), SX
    if case.has("sx by row", "exact rows"):
        sx = SX * rng.uniform(0.5, 1.5, rows)
        sx = sx * (rng.random(rows) > 0.3) if case.has("exact rows") else sx
    data["x"] = true + sx * error
    if case.has("relative x"):
        data["x"], true, sx = np.exp(true + 0.1 * error), np.exp(true), ev.Relative(0.1)
    elif case.has("asymmetric x"):
        data["x"], sx = true - _split_normal(rng, 0.1, 0.3, rows), ev.Asymmetric(0.1, 0.3)
    elif case.has("berkson"):
        data["x"], true, sx = true, true - SX * error, ev.Berkson(SX)
    elif case.has("sx prior"):
        sx, case.truth["sx"] = ev.GammaPrecision(SX, 20), SX
    elif case.has("sd formula for x"):
        data["x"], sx = true + np.hypot(0.1, 0.08 * true) * error, ev.Sd("hypot(0.1, 0.08*x)")
    elif case.has("shared sd coefficient"):
        data["x"], sx, case.truth["s"] = true + 0.1 * error, ev.Sd("2*s"), 0.05
    elif case.has("x limits"):
        _censor(case, "x", 1.2, 3.1)
    elif case.has("x replicates", "groups"):
        _replicate(case, "x", true, SX)
        sx, case.truth["sx"] = None, SX
    case.options["sx"]["x"] = sx
    return true, error


def _second_input(case, true_x):
    if not case.has(*GROUPS["second input"]):
        return case.data.get("v")
    slope = 0.0 if case.has("fixed population") else 0.4
    true = case.rng.normal(1 + slope * (true_x - 2), 0.6)
    if case.has("berkson"):
        true = case.rng.normal(1 + slope * (case.data["x"] - 2), 0.6)
    sd = SV if case.has("two noisy inputs") else 0.0
    case.data["v"], case.options["sx"]["v"] = case.rng.normal(true, sd), sd
    if sd and "sx" in case.truth:
        case.truth["sx_x"] = case.truth.pop("sx")
    return true


def _outputs(case, x, v, x_error):
    rng, rows = case.rng, case.rows
    extra, term = (0.0, "") if v is None else (0.3 * v, " + c*v")
    case.truth |= {} if v is None else {"c": 0.3}
    if case.has(*DISCRETE):
        case.truth |= {"a": 3.0, "b": 1.2}
        case.curve, f = f"y ~ a - b*x{term}", 3 - 1.2 * x + extra
    else:
        case.truth |= {"a": 3.0, "b": 0.5}
        case.curve, f = f"y ~ a*exp(-b*x{term})", 3 * np.exp(-0.5 * x + extra)
    rho = rng.uniform(-0.3, 0.7, rows) if case.has("rho by row") else RHO * case.has("rho")
    own = rng.standard_t(NU, rows) if case.has(*HEAVY) else rng.standard_normal(rows)
    suffix = "_y" if case.has(*SECOND_OUTPUT) else ""
    _measure(case, f, rho * x_error, np.sqrt(1 - rho**2), own, suffix)
    if case.has("y limits"):
        _censor(case, "y", *((0.7, 1.9) if v is None else (1.0, 2.5)))
    if case.has(*CORRELATED):
        case.options["rho"] = {"x,y": rho}
    if suffix:
        _second_output(case, x, own, np.sqrt(1 - rho**2))


def _measure(case, f, shared, unexplained, own, suffix):
    """Measure y, whose standardised error is `shared` with x, plus `unexplained` times its own."""
    rng, error = case.rng, shared + unexplained * own
    case.data["y"], sy = f + SY * error, SY
    if case.has(*DISCRETE):
        case.data["y"] = _discrete(case, f, suffix)
        case.options["response"] = "binary" if case.has("binary") else "count"
        return
    if case.has("scatter"):
        case.data["y"] += rng.normal(0, 0.2, case.rows)
        case.options["scatter"], case.truth[f"scatter{suffix}"] = True, 0.2
    elif case.has("estimated sy"):
        case.data["y"], sy, case.truth[f"sy{suffix}"] = f + 0.2 * error, None, 0.2
    elif case.has("relative y"):
        case.data["y"], sy = f * np.exp(SY * error), ev.Relative(SY)
    elif case.has("asymmetric y"):
        case.data["y"] = f - _split_normal(rng, 0.15, 0.05, case.rows)
        sy = ev.Asymmetric(0.15, 0.05)
    elif case.has("y replicates"):
        _replicate(case, "y", f, SY)
        sy, case.truth[f"sy{suffix}"] = None, SY
    elif case.has(*HEAVY):
        case.options["response"] = ev.StudentT(NU if case.has("student-t") else None)
        case.truth |= {} if case.has("student-t") else {f"nu{suffix}": NU}
    elif case.has("sd formula for y"):
        case.data["y"], sy = f + 0.15 * f**0.8 * error, ev.Sd("s*y^p")
        case.truth |= {"s": 0.15, "p": 0.8}
    elif case.has("shared sd coefficient"):
        case.data["y"], sy = f + case.truth["s"] * f * error, ev.Sd("s*y")
    elif case.has("bars at the true value"):
        case.data["y"] = f + 0.15 * f * error
        sy = 0.15 * case.data["y"]
        case.force(error_bars={"y": "0.15*abs(v)"})
    elif case.has("growth"):
        case.data["y"] = f + np.hypot(SY, 0.3 * f / 2) * error
        case.truth |= {f"growth{suffix}": 0.3, f"growth_power{suffix}": 1.0}
        case.force(growth={"y": (0.0, 2.0)})
    elif case.has("wild rows"):
        wild = rng.random(case.rows) < 0.04 / 1.04
        case.data["y"][wild] = 1.2 + rng.standard_cauchy(wild.sum())
        case.truth[f"wild_odds{suffix}"] = 0.04
        case.force(wild_rows={"y": (1.2, 1.0)})
    elif case.has("unreported scatter"):
        case.options["scatter"] = None
        case.force()
    case.options["sy"]["y"] = sy


def _discrete(case, f, suffix):
    if case.has("binary"):
        return 1.0 * (case.rng.logistic(size=case.rows) < f)
    factor = 1.0
    if case.has("overdispersed count"):
        factor = case.rng.gamma(4.0, 0.25, case.rows)
        case.options["scatter"], case.truth[f"scatter{suffix}"] = True, 0.5
    return 1.0 * case.rng.poisson(factor * np.exp(f))


def _second_output(case, x, y_own, y_unexplained):
    rng, rows, f = case.rng, case.rows, 0.2 + case.truth["b"] * x
    case.curve, case.truth["d"] = f"{case.curve}; w ~ d + b*x", 0.2
    if case.has(*DISCRETE):
        w = _discrete(case, f, "_w")
    else:
        error = rng.standard_t(NU, rows) if case.has(*HEAVY) else rng.standard_normal(rows)
        if case.has(*CORRELATED):
            error = 0.6 * y_own + 0.8 * error
            case.options["rho"]["y,w"] = 0.6 * y_unexplained
        w, case.options["sy"]["w"] = f + SW * error, SW
        if case.has("scatter"):
            w, case.truth["scatter_w"] = w + rng.normal(0, 0.25, rows), 0.25
        case.truth |= {"nu_w": NU} if case.has("estimated nu") else {}
    if case.has("missing outputs"):
        lost = rng.random(rows)
        w[lost < 0.3] = np.nan
        if not case.has("y limits"):
            for name in case.options["replicates"].get("y", ["y"]):
                case.data[name][lost > 0.8] = np.nan
    case.data["w"] = w


def _censor(case, name, low, high):
    values = case.data[name]
    case.options["limit"][name] = np.select([values < low, values > high], ["upper", "lower"], "")
    case.data[name] = values.clip(low, high)


def _replicate(case, name, true, sd):
    """Measure a variable one, two or three times."""
    values = case.rng.normal(true, sd, (3, case.rows))
    values[np.arange(3)[:, None] >= case.rng.integers(1, 4, case.rows)] = np.nan
    names = [f"{name}{i}" for i in (1, 2, 3)]
    del case.data[name]
    case.data |= dict(zip(names, values, strict=True))
    case.options["replicates"][name] = names


def _to_long_form(case):
    """Give each replicate of x a row of its own, and repeat the other variables down the group."""
    values = np.array([case.data.pop(name) for name in case.options["replicates"].pop("x")])
    seen = ~np.isnan(values)
    group = np.nonzero(seen)[1]
    case.data = {name: column[group] for name, column in case.data.items()}
    case.data |= {"x": values[seen], "sample": group}
    case.options["group"] = "sample"


def _constraints(case):
    if case.has("bounds"):
        case.options["bounds"] = {"a": (0, None), "b": (0.1, 4)}
    elif case.has("fixed value"):
        case.options["fixed"] = {"a": case.truth.pop("a")}
    elif case.has("flat priors"):
        case.options["priors"] = "flat"
    elif case.has("stated priors"):
        case.options["priors"] = {"a": ev.Normal(2.5, 2), "b": ev.LogNormal(-0.3, 1)}
