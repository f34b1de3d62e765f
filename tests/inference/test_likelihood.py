"""Integrals against SciPy's adaptive quadrature and closed forms, with densities written anew."""

import numpy as np
import pytest
from scipy import integrate, stats

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.marginal.likelihood import Likelihood, choose_effort
from eivppl.inference.sampling.fixed_rules import FixedRules, Trials

CURVES = {
    "a*x + b": lambda x, a, b: a * x + b,
    # The same line in disguise, so that quadrature is tried on it too.
    "a*log(exp(x)) + b": lambda x, a, b: a * x + b,
    "a*exp(b*x/2)": lambda x, a, b: a * np.exp(b * x / 2),
    "a*x^2 + b": lambda x, a, b: a * x**2 + b,
    "a*sin(3*b*x)": lambda x, a, b: a * np.sin(3 * b * x),
    "a*tanh(8*b*x)": lambda x, a, b: a * np.tanh(8 * b * x),
    "a*sqrt(x) + b": lambda x, a, b: a * np.sqrt(x) + b,
}


def by_scipy(log_density, centre, reach):
    """Integrate over centre ± reach, split at each peak and edge that a fine scan shows."""
    grid = centre + np.linspace(-reach, reach, 200_001)
    with np.errstate(all="ignore"):
        scan = np.nan_to_num(log_density(grid), nan=-np.inf, neginf=-np.inf)
        top, live = scan.max(), scan > scan.max() - 40
        peaks = live[1:-1] & (scan[1:-1] > scan[:-2]) & (scan[1:-1] >= scan[2:])
        marks = peaks | (live[:-2] != live[2:])
        value = integrate.quad(
            lambda x: np.nan_to_num(np.exp(log_density(x) - top)),
            grid[0],
            grid[-1],
            points=[*grid[1:-1][marks], 0.0],
            limit=500,
            epsabs=0,
            epsrel=1e-9,
        )[0]
    return np.log(value) + top


def normal(value, mean, sd):
    return -0.5 * ((value - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


@pytest.mark.parametrize("ratio", [0.01, 1, 10, 100])
@pytest.mark.parametrize("formula", CURVES)
def test_one_input_matches_scipy(formula, ratio):
    rng = np.random.default_rng([len(formula), int(100 * ratio)])
    curve, theta, sx = CURVES[formula], rng.uniform(0.8, 1.5, 2), rng.uniform(0.2, 0.7)
    sy, true = sx / ratio, rng.normal(0, 1, 6)
    true = np.abs(true) if "sqrt" in formula else true
    x, y = rng.normal(true, sx), rng.normal(curve(true, *theta), sy)
    x[0] += 6 * sx
    means, sds, weights = np.array([-0.8, 0.9]), np.array([0.7, 0.15]), np.array([0.6, 0.4])
    population = ev.FixedPopulation(means, sds, weights)
    problem = ev.Problem(formula, {"x": x, "y": y}, sx=sx, sy=sy, population=population)

    def joint(row):
        def log_density(t):
            parts = [
                np.log(w) + normal(t, m, s) for w, m, s in zip(weights, means, sds, strict=True)
            ]
            return (
                np.logaddexp(*parts) + normal(x[row], t, sx) + normal(y[row], curve(t, *theta), sy)
            )

        return log_density

    expected = [by_scipy(joint(row), x[row], 16 * sx) for row in range(6)]
    np.testing.assert_allclose(Likelihood(problem.model).by_row(theta), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("sy", [0.003, 0.3])
@pytest.mark.parametrize("law", ["student-t", "asymmetric", "limit"])
def test_other_laws_match_scipy(law, sy):
    x, y, sx = np.array([0.2, 0.9, 1.5, -1.0]), np.array([0.3, 0.5, 6.0, 1.1]), 0.4
    options, density = {
        "student-t": (
            {"sy": sy, "response": ev.StudentT(3)},
            lambda gap: np.log(6 * np.sqrt(3) / np.pi / sy) - 2 * np.log(3 + (gap / sy) ** 2),
        ),
        "asymmetric": (
            {"sy": ev.Asymmetric(sy, 3 * sy)},
            lambda gap: normal(gap * np.where(gap > 0, 2 / 3, 2), 0, 2 * sy),
        ),
        "limit": (
            {"sy": sy, "limit": ["upper"] * 4},
            lambda gap: stats.norm.logcdf(-gap / sy),
        ),
    }[law]
    problem = ev.Problem("y ~ a*x^2", {"x": x, "y": y}, sx=sx, population="flat", **options)
    expected = [
        by_scipy(lambda t, i=i: normal(x[i], t, sx) + density(t**2 - y[i]), x[i], 12 * sx)
        for i in range(4)
    ]
    # An asymmetric law has a kink, which no polynomial rule integrates as well.
    allowed = 2e-4 if law == "asymmetric" else 1e-5
    np.testing.assert_allclose(Likelihood(problem.model).by_row(np.ones(1)), expected, 0, allowed)


def test_a_warm_start_changes_nothing():
    problem = ev.Problem(
        "y ~ a*exp(-b*x)", "studies/data/decay.csv", sx=0.1, sy=0.02, population="flat"
    )
    likelihood = Likelihood(problem.model)
    for theta in np.array([[2, 3], [2.02, 3.01], [2.5, 2], [1, 6.0]]):
        warm, cold = likelihood.by_row(theta, fine=False), Likelihood(problem.model).by_row(theta)
        np.testing.assert_allclose(warm, cold, rtol=0, atol=2e-3)
        likelihood.survey(theta)
        assert likelihood.memory


@pytest.mark.parametrize("term", ["b{0}*{0}", "b{0}*log(exp({0}))"], ids=["plain", "by cubature"])
@pytest.mark.parametrize("inputs", [2, 5, 7])
def test_several_inputs_match_the_linear_closed_form(inputs, term):
    rng = np.random.default_rng(inputs)
    names = [f"x{i}" for i in range(inputs)]
    x, y = rng.normal(size=(inputs, 12)), rng.normal(size=12)
    slopes, sx = rng.normal(size=inputs), rng.uniform(0.1, 1, inputs)
    means, sds = rng.normal(size=(2, inputs)), rng.uniform(0.5, 2, (2, inputs))
    problem = ev.Problem(
        " + ".join(term.format(name) for name in names),
        dict(zip(names, x, strict=True), y=y),
        sx=dict(zip(names, sx, strict=True)),
        sy=0.05,
        population=ev.FixedPopulation(means, sds, [0.3, 0.7]),
    )
    lift = np.vstack([np.eye(inputs), slopes])
    expected = sum(
        weight
        * stats.multivariate_normal(
            lift @ mean, lift @ np.diag(sd**2) @ lift.T + np.diag([*sx**2, 0.05**2])
        ).pdf(np.vstack([x, y]).T)
        for weight, mean, sd in zip([0.3, 0.7], means, sds, strict=True)
    )
    np.testing.assert_allclose(Likelihood(problem.model).by_row(slopes), np.log(expected), 1e-8)


@pytest.mark.parametrize("sy", [0.02, 0.3])
def test_a_curved_ridge_matches_a_dense_grid(sy):
    rng = np.random.default_rng(0)
    true = rng.uniform(0.5, 2, (2, 8))
    u, v = rng.normal(true, 0.25)
    y = rng.normal(true[0] * np.sin(true[1]), sy)
    problem = ev.Problem(
        "y ~ a*u*sin(v)",
        {"u": u, "v": v, "y": y},
        sx={"u": 0.25, "v": 0.25},
        sy=sy,
        population="flat",
    )
    effort, exact = choose_effort(problem.model, np.ones(1))
    z = np.linspace(-7, 7, 701)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    expected = [
        weights @ stats.norm.pdf(y[i], np.outer(u[i] + z / 4, np.sin(v[i] + z / 4)), sy) @ weights
        for i in range(8)
    ]
    assert exact
    errors = Likelihood(problem.model, effort).by_row(np.ones(1)) - np.log(expected)
    assert np.sqrt(np.mean(errors**2)) < 0.012


def test_no_crossing_of_a_wiggly_curve_is_missed():
    rng = np.random.default_rng(0)

    def curve(x):
        return np.sin(3 * x) + 0.6 * np.sin(7 * x + 1) + 0.4 * x

    true = rng.uniform(-3, 3, 1000)
    x, y = rng.normal(true, 0.25), rng.normal(curve(true), 0.02)
    problem = ev.Problem(
        "y ~ a*(sin(3*x) + 0.6*sin(7*x + 1) + 0.4*x)",
        {"x": x, "y": y},
        sx=0.25,
        sy=0.02,
        population="flat",
    )
    grid, step = np.linspace(-6, 6, 12_001, retstep=True)
    dense = np.exp(normal(x[:, None], grid, 0.25) + normal(y[:, None], curve(grid), 0.02))
    expected = np.log(dense.sum(axis=1) * step)
    np.testing.assert_allclose(Likelihood(problem.model).by_row(np.ones(1)), expected, 0, 1e-5)


def trials_at(mode, points):
    return Trials(mode.posterior, mode.likelihood(), np.column_stack([mode.coordinates, points]))


@pytest.mark.parametrize(
    "options", [{"population": ev.Mixture(3)}, {"sy": None}, {"sx": 0}], ids=str
)
def test_the_fixed_rules_match_the_adaptive_one_near_the_mode(options):
    data = "studies/data/decay.csv"
    mode = posterior_mode(ev.Problem("y ~ a*exp(-b*x)", data, **{"sx": 0.05, "sy": 0.1} | options))
    rng, likelihood = np.random.default_rng(0), mode.likelihood()
    trials, others = mode.coordinates[:, None] + mode.root @ rng.normal(
        0, 0.7, (2, len(mode.coordinates), 30)
    )
    with np.errstate(all="ignore"):
        nearby = FixedRules(trials_at(mode, trials), 0.005)
        errors = nearby.total(others) - [likelihood.by_row(point).sum() for point in others.T]
    assert np.median(np.abs(errors)) < 0.005


@np.errstate(all="ignore")
def test_a_false_peak_fails_the_error_check():
    rng = np.random.default_rng(0)
    true = rng.uniform(0, 1, 300)
    data = {"x": rng.normal(true, 0.1), "y": rng.normal(2 * np.exp(-3 * true), 0.03)}
    mode = posterior_mode(ev.Problem("y ~ a*exp(-b*x)", data, sx=0.1, population="normal"))
    far = 6 + 0.01 * rng.standard_normal((mode.model.size, 8))
    trials = trials_at(mode, mode.coordinates[:, None] + mode.root @ far)
    peak = trials.densities[0]
    assert trials.densities[1:].max() < peak - 40
    # Level, and as high as the true peak, however improbable the point.
    assert trials.error(np.full(9, peak)) > 1


def test_rules_for_two_inputs_and_a_mixture_match_adaptive_lines():
    rng = np.random.default_rng(3)
    u, v = rng.uniform(0, 1, 300), rng.exponential(1, 300)
    data = {"u": rng.normal(u, 0.05), "v": rng.normal(v, 0.2)}
    data["y"] = rng.normal(2 * np.exp(-3 * u) + 0.3 * v, 0.1)
    noise = {"sx": {"u": 0.05, "v": 0.2}, "sy": 0.1, "population": ev.Mixture(3)}
    mode = posterior_mode(ev.Problem("y ~ a*exp(-b*u) + c*v", data, **noise))
    steps = 0.7 * mode.root @ rng.standard_normal((mode.model.size, 10))
    points = mode.coordinates[:, None] + steps
    nearby = FixedRules(trials_at(mode, points), 0.002)
    thorough = [Likelihood(mode.model, 4).by_row(point).sum() for point in points.T]
    assert np.std(nearby.total(points) - thorough) < 0.003


def test_a_pole_within_reach_of_a_row_is_no_error_of_its_integral():
    rng = np.random.default_rng(0)
    true, sx = np.r_[0.3, rng.uniform(0.3, 5, 39)], np.r_[1.0, np.full(39, 0.2)]
    x, y = np.r_[-0.9, rng.normal(true, sx)[1:]], rng.normal(10 / (1 + true), 0.2)
    options = {"sx": sx, "sy": 0.2, "scatter": False, "population": ev.FixedPopulation(2, 2)}
    fit = ev.Quadrature().fit(ev.Problem("y ~ a/(1 + b*x)", {"x": x, "y": y}, **options))
    grid, (a, b) = np.linspace(-8, 8, 400_001), fit.estimates.values()
    joint = stats.norm.pdf([x[0] - grid, (y[0] - a / (1 + b * grid)) / 0.2, (grid - 2) / 2])
    expected = np.log(np.trapezoid(joint.prod(axis=0), grid) / (0.2 * 2))
    assert fit.likelihood().by_row(fit.coordinates)[0] == pytest.approx(expected, abs=1e-5)
