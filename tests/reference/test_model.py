"""The PyMC model's log density against the engine's, which shares none of its formulas."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.model.choices import Choices, bar_name
from eivppl.model.noise.readings import reduce_reading
from eivppl.reference.model import coordinates_of
from eivppl.reference.workspace import Stored
from studies.feature_cases import FEATURES, random_combination, simulate

ROWS = 24
UNCOMPILED = pytensor.compile.Mode("py", None)


def evaluator(built, names):
    """Return a function of the sampler's point: the density without Jacobians, and variables."""
    terms = [*built.observed_RVs, *(p for p in built.potentials if "jacobian" not in p.name)]
    outputs = [built.logp(terms), *built.replace_rvs_by_values([built[name] for name in names])]
    return pytensor.function(built.value_vars, outputs, mode=UNCOMPILED, on_unused_input="ignore")


def random_points(problem, count=3):
    """Yield PyMC's log density, and the same point as our coordinates and z."""
    built, model, rng = ev.pymc_model(problem), resolve(problem).model, np.random.default_rng(1)
    names = Stored.of(model).all
    evaluate = evaluator(built, names)
    for _ in range(count):
        steps = [rng.uniform(-0.7, 0.7, variable.type.shape) for variable in built.value_vars]
        with np.errstate(all="ignore"):
            density, *values = evaluate(*steps)
        draws = {name: value.reshape(1, 1, -1) for name, value in zip(names, values, strict=True)}
        z = np.array([draws[name][0, 0] for name in Stored.of(model).offsets])
        yield float(density), coordinates_of(model, draws)[0, 0], z.reshape(-1, model.rows)


def engine_density(problem, coordinates, z):
    posterior = resolve(problem).posterior
    model = posterior.model
    with np.errstate(all="ignore"):
        conditional = model.at(coordinates)
        rows = conditional.log_density(z) + conditional.log_remainder
    # The engine's densities are in its coordinates, such as the logs of the noise levels.
    named, population, layout = len(model.names), model.population, model.layout
    jacobian = sum(
        np.log(gain)
        for name, gain in zip(model.names, layout.gains(coordinates), strict=True)
        if layout.logarithmic(name) or name in posterior.priors
    )
    if population.size:
        jacobian += sum(population.log_weights(coordinates[named:]))
    return rows.sum() + posterior.log_prior(coordinates) - posterior.log_prior_mass - jacobian


def assert_densities_agree(problem, tolerance=1e-8):
    for density, coordinates, z in random_points(problem):
        assert np.isfinite(density)
        assert density == pytest.approx(engine_density(problem, coordinates, z), abs=tolerance)


@pytest.mark.parametrize("feature", FEATURES)
def test_densities_agree_for_each_feature(feature):
    assert_densities_agree(simulate([feature], ROWS, seed=0).problem())


@pytest.mark.parametrize("seed", range(25))
def test_densities_agree_for_random_combinations(seed):
    assert_densities_agree(simulate(random_combination(seed), ROWS, seed).problem())


def looped(x, a, b):
    return a * np.vectorize(np.exp)(-b * x)


OPTIONS = {
    "flat population": {"population": "flat"},
    "three parts": {"population": ev.Mixture(3)},
    "exact input": {"sx": 0},
    "relative berkson": {"sx": ev.Berkson(ev.Relative(0.1))},
    "asymmetric berkson": {"sx": ev.Berkson(ev.Asymmetric(0.1, 0.2))},
    "estimated relative sy": {"sy": ev.Relative()},
    "estimated sx with rho": {"sx": ev.GammaPrecision(0.2), "rho": -0.4},
    "bounded precision prior": {"sx": ev.GammaPrecision(0.2), "bounds": {"sx": (0.1, 0.3)}},
    "flat priors on a level": {"sy": None, "priors": "flat", "bounds": {"b": (None, 3)}},
    "normal prior on a level": {"sy": ev.Normal(0.1, 0.1)},
    "gamma and uniform priors": {"priors": {"a": ev.Gamma(3, 1), "b": ev.Uniform(0, 2)}},
    "cut priors": {
        "priors": {"a": ev.HalfNormal(5), "b": ev.Gamma(2, 2)},
        "bounds": {"a": (1, None), "b": (0.1, 2)},
    },
    "active bound": {"bounds": {"b": (0.8, None)}},
    "asymmetric with scatter and limits": {
        "sy": ev.Asymmetric(0.05, 0.1),
        "scatter": True,
        "limit": ["<", ">", ""] * (ROWS // 3),
    },
    "asymmetric x with limits": {
        "sx": ev.Asymmetric(0.1, 0.3),
        "limit": {"x": ["<", ">", "", ""] * (ROWS // 4)},
    },
}
CURVES = {
    "traced function": lambda x, a, b: a * np.exp(-b * x),
    "black box": looped,
    "network": ev.Network(hidden=2),
    "kernel": ev.Kernel(),
    "spline": ev.Spline(),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_densities_agree_for_other_options(name):
    assert_densities_agree(simulate(["relative x"], ROWS, 0).problem(**{"sx": 0.2} | OPTIONS[name]))


WILD, GROWN = Choices(wild_rows={"y": (1.2, 0.7)}), Choices(growth={"y": (0.1, 2.0)})
LOG, ASINH = Choices(scale={"x": (0.0, 0.0)}), Choices(scale={"x": (1.5, 0.7)})
POWER, SHARE = ev.Sd("s*y^p"), ev.Sd("cv*abs(x) + 0.05")
BARS = Choices(covariates=((bar_name("x"),), (bar_name("y"),), ("v", bar_name("y")), ("v",) * 3))
BAR = np.random.default_rng(0).uniform(0.05, 0.2, ROWS)
# The features of the data, and the options that are then changed.
CROSSED = {
    "a bare coefficient": ([], {"sy": ev.Sd("s")}),
    "a column and the true input": ([], {"sy": ev.Sd("bar*exp(k*x)")}),
    "an exact input with a zero": ([], {"sx": 0, "sy": ev.Sd("0.1 + s*(step/c)^2*y")}),
    "a branch": ([], {"sy": ev.Sd("where(y > 1, s*y, s)")}),
    "a bounded exponent": ([], {"sy": POWER, "bounds": {"p": (-1, 2)}}),
    "a flat exponent": (["flat priors"], {"sy": POWER}),
    "an sd with limits": (["x limits", "y limits"], {"sx": ev.Sd("0.1*x"), "sy": POWER}),
    "an sd with replicates": (["x replicates", "y replicates"], {"sx": SHARE, "sy": POWER}),
    "an sd with groups": (["groups"], {"sx": SHARE}),
    "an sd with a missing output": (["missing outputs"], {"sy": {"y": POWER, "w": ev.Sd("s*x")}}),
    "relative sds": (
        ["relative x", "relative y"],
        {"sx": ev.Relative(ev.Sd("0.05 + 0.1/x")), "sy": ev.Relative(POWER)},
    ),
    "an sd at a set point": (["berkson"], {"sx": ev.Berkson(ev.Sd("0.1*x")), "sy": ev.Sd("s*x")}),
    "an sd with rho": (["rho"], {"sx": ev.Sd("2*bar"), "sy": ev.Sd("s*bar^p")}),
    "an sd with Student's law": (["student-t"], {"sy": ev.Sd("0.05*y"), "scatter": True}),
    "bars on x": ([], {"sx": "bar", "adapt": Choices(error_bars={"x": "max(0.1*abs(v), 0.05)"})}),
    "growing noise": (["growth"], {"sy": None}),
    "growing scatter": (["scatter", "y limits", "asymmetric x"], {"adapt": GROWN}),
    "growth with replicates": (["y replicates"], {"adapt": GROWN, "scatter": True}),
    "wild limits": (["y limits", "rho"], {"adapt": WILD, "scatter": True}),
    "wild relative rows": (["relative y", "missing outputs"], {"adapt": WILD}),
    "wild rows among others with heavy tails": (["estimated nu", "y limits"], {"adapt": WILD}),
    "wild replicates": (["y replicates"], {"adapt": WILD}),
    "wild replicates with an sd": (["y replicates"], {"adapt": WILD, "sy": POWER}),
    "wild where there is no sd": ([], {"adapt": WILD, "sy": ev.Sd("0.3*(y - 0.7)")}),
    "a logarithm with exact rows": (["exact rows", "mixture"], {"adapt": LOG}),
    "a logarithm with limits": (["x limits", "two noisy inputs"], {"adapt": LOG}),
    "asinh with relative errors": (["relative x"], {"adapt": ASINH}),
    "asinh with replicates and an sd": (["x replicates"], {"adapt": ASINH, "sx": SHARE}),
    "terms in error bars": (
        ["exact rows", "exact covariate", "y limits", "mixture"],
        {"adapt": BARS, "sy": ev.Asymmetric("bar", 0.1)},
    ),
}


@pytest.mark.parametrize("name", CROSSED)
def test_densities_agree_for_sds_and_choices_with_other_features(name):
    features, options = CROSSED[name]
    case = simulate(features, ROWS, seed=0)
    case.data |= {} if case.has("groups") else {"bar": BAR, "step": np.arange(ROWS)}
    problem = case.problem(**options)
    assert resolve(problem).choices.wild_rows == problem.choices.wild_rows
    assert_densities_agree(problem)


def test_an_sd_that_is_not_positive_gives_no_density_though_there_is_scatter():
    problem = simulate([], ROWS, 0).problem(sx=0, sy=ev.Sd("0.05*y"), scatter=True)
    built = pm.do(ev.pymc_model(problem), {"a": np.float64(-3)})
    steps = [np.zeros(variable.type.shape) for variable in built.value_vars]
    with pytest.raises(ValueError, match="sigma > 0"):
        evaluator(built, [])(*steps)


@pytest.mark.parametrize("name", CURVES)
def test_densities_agree_for_each_kind_of_curve(name):
    data = simulate([], ROWS, seed=0).data
    assert_densities_agree(ev.Problem(CURVES[name], data, sx=0.2, sy=0.08, population="normal"))


@pytest.mark.parametrize("response", ["binary", "count"])
def test_densities_agree_for_repeated_discrete_responses(response):
    data = simulate([response], 3 * ROWS, seed=0).data | {"set": np.arange(3 * ROWS) // 3}
    data["x"] = np.sort(data["x"])
    assert_densities_agree(
        ev.Problem("y ~ a + b*x", data, sx=0.2, response=response, group="set", population="normal")
    )


def test_replicates_and_a_joint_population_match_scipy_on_the_raw_table():
    """Both densities start from reduced replicates and a chain of regressions; this does not."""
    case = simulate(["x replicates", "two noisy inputs", "relative y", "flat priors"], ROWS, 0)
    problem, data = case.problem(), case.data
    model = resolve(problem).model
    for density, coordinates, z in random_points(problem):
        values, (x, v) = model.layout.natural(coordinates), model.curve.inputs(z)
        first, log_first, second, slope, log_second = coordinates[model.layout.population]
        loadings = np.array([[1, 0], [slope, 1]]) * np.exp([log_first, log_second])
        centre, spread = np.array(model.population.centre), np.array(model.population.spread)
        mean, root = centre + spread * [first, second + slope * first], spread[:, None] * loadings
        f = values["a"] * np.exp(-values["b"] * x + values["c"] * v)
        expected = (
            stats.multivariate_normal(mean, root @ root.T).logpdf(np.transpose([x, v])).sum()
            + np.nansum(stats.norm(x, values["sx_x"]).logpdf([data[f"x{i}"] for i in (1, 2, 3)]))
            + stats.norm(v, 0.15).logpdf(data["v"]).sum()
            + stats.lognorm(0.08, scale=f).logpdf(data["y"]).sum()
            - np.log(values["sx_x"])
        )
        per_z = np.log(np.broadcast_arrays(*model.curve.scales)).sum()
        assert density == pytest.approx(expected + per_z, abs=1e-8)


def test_correlated_errors_with_missing_outputs_are_multivariate_normal():
    """Both densities are chains of conditionals; this one is not."""
    rng = np.random.default_rng(0)
    data = {name: rng.normal(np.linspace(1, 3, ROWS), 0.3) for name in "xuvw"}
    for name in "uvw":
        data[name][rng.random(ROWS) < 0.25] = np.nan
    correlation = np.array([[10, 3, -2, 0], [3, 10, 5, 4], [-2, 5, 10, 1], [0, 4, 1, 10]]) / 10
    rho = {f"{'xuvw'[i]},{'xuvw'[j]}": correlation[i, j] for j in range(4) for i in range(j)}
    sds = {"u": 0.1, "v": 0.2, "w": 0.15}
    options = {"population": "flat", "priors": "flat", "scatter": True}
    problem = ev.Problem(
        "u ~ a*x; v ~ b + x; w ~ a*x + b", data, sx=0.2, sy=sds, rho=rho, **options
    )
    model, table = resolve(problem).model, np.transpose(list(problem.columns.values()))
    for density, coordinates, z in random_points(problem):
        (a, b), scatter, (x,) = coordinates[:2], np.exp(coordinates[2:]), model.curve.inputs(z)
        stated = np.array([0.2, *sds.values()])
        covariance = correlation * np.outer(stated, stated) + np.diag([0, *scatter**2])
        errors = table - np.transpose([x, a * x, b + x, a * x + b])
        expected = sum(
            stats.multivariate_normal(cov=covariance[seen][:, seen]).logpdf(error[seen])
            for error, seen in zip(errors, ~np.isnan(errors), strict=True)
        )
        expected += model.rows * np.log(0.2) - np.log(scatter).sum()
        assert density == pytest.approx(expected, abs=1e-8)
        assert density == pytest.approx(engine_density(problem, coordinates, z), abs=1e-8)


def test_jacobians_are_those_of_the_map_from_the_samplers_point():
    """The terms that the other tests leave out, against a numerical determinant."""
    problem = simulate(["estimated sy", "bounds"], ROWS, 0).problem(population=ev.Mixture(3))
    assert_jacobians_agree(problem)


def test_so_are_those_of_exponents_and_of_offsets_that_follow_the_scatter():
    case = simulate(["y replicates", "two outputs", "mixture"], 12, 0)
    assert_jacobians_agree(case.problem(sy={"y": POWER, "w": 0.1}, scatter=True))


def assert_jacobians_agree(problem):
    stored = Stored.of(resolve(problem).model)
    built, names = ev.pymc_model(problem), [*stored.offsets, *stored.coordinates]
    evaluate = evaluator(built, names)
    whole = pytensor.function(built.value_vars, built.logp(sum=False), mode=UNCOMPILED)
    shapes = [variable.type.shape for variable in built.value_vars]
    edges = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def split(point):
        return [v.reshape(s) for v, s in zip(np.split(point, edges[:-1]), shapes, strict=True)]

    def variables(point):
        # The last weight follows from the others.
        return np.concatenate([np.ravel(value) for value in evaluate(*split(point))[1:]])[:-1]

    gaps = []
    for point in np.random.default_rng(0).uniform(-1, 1, (3, edges[-1])):
        moves = 1e-5 * np.eye(edges[-1])
        matrix = [variables(point + move) - variables(point - move) for move in moves]
        stated = sum(map(np.sum, whole(*split(point)))) - evaluate(*split(point))[0]
        gaps.append(stated - np.linalg.slogdet(matrix)[1])
    assert np.ptp(gaps) < 1e-6


def test_mixture_is_a_normal_mixture_with_ordered_means():
    problem = simulate(["mixture"], ROWS, 0).problem()
    built, population = ev.pymc_model(problem), resolve(problem).model.population
    names = ["population", "x_true", *(f"population_{n}" for n in ("location", "shape", "weights"))]
    steps = [np.random.default_rng(0).normal(0, 3, v.type.shape) for v in built.value_vars]
    _, density, x, location, shape, weights = evaluator(built, names)(*steps)
    (centre,), (spread,) = population.centre, population.spread
    parts = stats.norm(centre + spread * location, spread * np.exp(shape[:, 0]))
    assert location[0] < location[1]
    np.testing.assert_allclose(density, np.log(parts.pdf(x[:, None]) @ weights), atol=1e-10)


def test_names_that_clash_or_that_pymc_forbids_are_handled():
    data = simulate([], ROWS, 0).data
    table = {"x": data["x"], "mg/L": data["y"]}
    assert_densities_agree(ev.Problem("`mg/L` ~ x_true + population*x", table, sx=0.2, sy=0.1))


def test_outputs_and_levels_get_distinct_names_that_pymc_accepts():
    data, rng = simulate([], ROWS, 0).data, np.random.default_rng(0)
    outputs = ["A (mg/L)", "A (mg_L)", "x_true", "x_offset", "population", "ratio:"]
    table = {"x": data["x"]} | {name: rng.normal(data["x"], 0.3) for name in outputs}
    curve = "; ".join(f"`{name}` ~ a + b*x" for name in outputs)
    assert_densities_agree(ev.Problem(curve, table, sx=0.2, population="normal"))


def test_limits_under_relative_errors_match_scipys_lognormal():
    data, limit = simulate(["relative y"], ROWS, 0).data, np.array(["<", ">", ""] * (ROWS // 3))
    options = {"sy": ev.Relative(0.2), "limit": limit, "priors": "flat", "scatter": False}
    problem = ev.Problem("y ~ a*exp(-b*x)", data, sx=0, **options)
    built = ev.pymc_model(problem)
    density, f = evaluator(built, ["y_curve"])(np.zeros(2))
    law, y = stats.lognorm(0.2, scale=f), data["y"]
    rows = np.select([limit == "<", limit == ">"], [law.logcdf(y), law.logsf(y)], law.logpdf(y))
    assert density == pytest.approx(rows.sum(), abs=1e-8)


def test_a_set_point_has_no_jacobian():
    data = simulate(["relative x"], ROWS, 0).data
    options = {"sy": 0.1, "priors": "flat", "scatter": False}
    problem = ev.Problem("y ~ a*exp(-b*x)", data, sx=ev.Berkson(ev.Relative(0.1)), **options)
    evaluate = evaluator(ev.pymc_model(problem), ["x_offset", "y_curve"])
    density, z, f = evaluate(np.zeros(2), np.zeros(ROWS))
    assert density == pytest.approx(
        np.sum(stats.norm.logpdf(z) + stats.norm.logpdf(data["y"], f, 0.1))
    )


@pytest.mark.parametrize("field", ["observed", "sd", "within", "log_constant"])
def test_a_fault_in_the_engines_reductions_does_not_reach_the_model(field, monkeypatch):
    def faulty(*arguments):
        channel = reduce_reading(*arguments)
        return replace(channel, **{field: getattr(channel, field) * 1.01})

    monkeypatch.setattr("eivppl.model.problem.reduce_reading", faulty)
    problem = simulate(["x replicates", "relative y"], ROWS, 0).problem()
    density, coordinates, z = next(random_points(problem))
    assert abs(density - engine_density(problem, coordinates, z)) > 1e-3


def test_pymcs_own_tools_accept_the_model():
    built = ev.pymc_model(simulate([], ROWS, 0).problem())
    held = pm.do(built, {"b": np.float64(0.25)})
    steps = [np.zeros(variable.type.shape) for variable in held.value_vars]
    _, a, x, f = evaluator(held, ["a", "x_true", "y_curve"])(*steps)
    np.testing.assert_allclose(f, a * np.exp(-0.25 * x))


def test_anything_but_a_problem_is_refused():
    with pytest.raises(ev.InputError, match="takes a Problem"):
        ev.pymc_model("y ~ a*x")
