from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.model.options import parse_option

LINE = "y ~ a + b*x"
DATA = {
    "x": [1.0, 2, 3, 4, 5, 6],
    "y": [3.1, 4.8, 7.2, 8.9, 11.3, 12.8],
    "sd": [0.1, 0.1, -0.1, 0.1, 0.1, 0.1],
    "words": ["1", "2", "three", "4", "5", "6"],
    "empty": [np.nan] * 6,
    "w": [0.0, 1, 0, 1, 0, 1],
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sx": None}, "never guessed"),
        ({"sx": "sdx"}, "no column 'sdx'"),
        ({"sx": "sd"}, "negative in row 3"),
        ({"sx": -1}, "sx .* is negative"),
        ({"sx": np.nan}, "finite number"),
        ({"sx": [0.1, 0.2]}, "each of the 6 rows"),
        ({"sx": 0, "sy": 0}, "sy .* is zero"),
        ({"sy": "words"}, "row 3"),
        ({"sy": "empty"}, "y, or its sd, is missing in every row"),
        ({"sy": ev.Berkson(1)}, "set point"),
        ({"curve": "y ~ a + b*x + c*w"}, "sx must name each"),
        ({"fixed": {"a": 1, "b": 2}}, "no free parameter"),
        ({"curve": "y ~ sy*x", "sy": None}, "name of a noise level"),
        ({"curve": "w ~ a + b*x", "sy": ev.Relative(0.1)}, "not positive in rows 1, 3"),
        ({"rho": 1}, "strictly between"),
        ({"limit": "w"}, 'Write "upper"'),
        ({"limit": ["<"] * 6, "sx": [np.nan] + [1] * 5}, "never dropped"),
        ({"limit": {"x": ["<"] + [""] * 5}, "population": "flat"}, "not flat"),
        ({"response": "binary", "sy": None}, "neither 0 nor 1"),
        ({"response": "count", "sy": None}, "not a count"),
        ({"response": "gamma"}, "normal, student-t, binary, count"),
        ({"population": "uniform"}, "auto, mixture, normal, flat"),
        ({"population": ev.FixedPopulation([0, 1], [1])}, "an sd for each part"),
        ({"scatter": "yes"}, "True, False or None"),
        ({"scatter": True, "sy": None}, "already includes"),
        ({"priors": {"c": ev.Normal(0, 1)}}, "choose from a, b"),
        ({"priors": {"a": (0, 1)}}, "such as Normal"),
        ({"bounds": {"a": (1, 0)}}, "no room"),
        ({"bounds": {"a": 0}}, r"\(lower, upper\)"),
        ({"bounds": {"a": (0, 1)}, "start": {"a": 2}}, "outside its bounds"),
        ({"fixed": {"a": "one"}}, "must be a number"),
        ({"replicates": {"x": ["x"]}}, "two or more"),
        ({"covariance": {"x": np.eye(6)}}, "both an sd and a covariance"),
        ({"covariance": {"x": -np.eye(6)}, "sx": None}, "negative eigenvalue"),
        (
            {"curve": "y ~ a + b*x + c*w", "sx": {"x": 1, "w": 0}, "group": list("aabbcc")},
            "differs",
        ),
        ({"method": "best"}, "choose from auto"),
        ({"sigma": 1}, "no option 'sigma'"),
        ({"seed": -1}, "seed must be a whole number from 0 up,"),
        ({"method": ev.ODR}, r"ODR\(\)"),
        ({"sx": True}, "not True"),
        ({"sx": "5%"}, r"Relative\(0.05\)"),
        ({"sx": 1e300}, "other units"),
        ({"sy": 1e-300}, "other units"),
        ({"limit": [False] * 5 + [True]}, "'true' in row 6 .* np.where"),
        ({"rho": [0, 0, None, 0, 0, 0]}, "rho is missing in row 3"),
        ({"rho": {1: 0.3}}, "must pair an output"),
        ({"rho": 0.3, "sx": 0}, "exact input has no error"),
        ({"replicates": {"x": 2}}, "two or more"),
        ({"fixed": {"sy": 1}, "sy": None}, "as sy="),
        ({"fixed": {"a": 1}, "start": {"a": 1}}, "that is estimated; choose from b"),
        ({"sx": ev.Berkson(0.1), "group": list("aabbcc")}, "set point, but differs"),
        (
            {"data": DATA | {"u": DATA["x"]}, "replicates": {"x": ["x", "u"]}, "sx": None},
            "identical in every row",
        ),
        (
            {
                "data": {"x": [1, 1, 2, 3], "y": [2, 2, 4, 7]},
                "group": list("aabc"),
                "limit": ["", "<", "", ""],
            },
            "limit on y differs within its group in row 2",
        ),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ev.InputError, match=message):
        ev.fit(**{"curve": LINE, "data": DATA, "sx": 0.1, "sy": 0.2} | options)


@pytest.mark.parametrize(
    ("option", "values"),
    [("sx", np.linspace(0.1, 0.6, 6)), ("limit", ["<"] + [""] * 5), ("group", list("aabcde"))],
)
def test_a_series_is_never_paired_with_the_wrong_rows(option, values):
    frame = pd.DataFrame(DATA, index=[10, 3, 7, 1, 5, 2])
    series, options = pd.Series(values, index=frame.index), {"sx": 0.4, "sy": 0.2}
    by_label = ev.fit(LINE, frame, **options | {option: series})
    assert by_label.estimates == ev.fit(LINE, DATA, **options | {option: values}).estimates
    for data in (frame, dict(frame)):
        with pytest.raises(ev.InputError, match="another order"):
            ev.Problem(LINE, data, **options | {option: series.sort_index()})


@pytest.mark.parametrize(
    "flags",
    [
        pd.array(["<", None, "", "", "", ""], dtype="string"),
        np.ma.array(["<", ">", "", "", "", ""], mask=[0, 1, 0, 0, 0, 0]),
        np.array([[b"<"], [b""], [b""], [b""], [b""], [b""]]),
    ],
)
def test_a_missing_flag_is_no_limit(flags):
    problem = ev.Problem(LINE, DATA, sx=0.1, sy=0.2, limit=flags)
    assert problem.limits["y"].tolist() == [-1, 0, 0, 0, 0, 0]


def test_a_problem_keeps_its_values_when_the_arrays_change(tmp_path):
    y, sx = np.array(DATA["y"]), np.full(6, 0.1)
    fit = ev.fit(LINE, {"x": DATA["x"], "y": y}, sx=ev.Berkson(sx), sy=0.2)
    y *= 2
    sx *= 5
    fit.save(tmp_path / "fit.nc")
    for problem in (fit.problem.with_options(sy=1), ev.load(tmp_path / "fit.nc").problem):
        assert problem.columns["y"].tolist() == DATA["y"]
        np.testing.assert_allclose(problem.sds["x"], 0.1)


def test_decimals_serve_wherever_floats_do():
    def interval(number):
        options = {"priors": {"a": ev.Normal(number(1), 2)}, "response": ev.StudentT(number(4))}
        return ev.fit(LINE, DATA, sx=0, sy=0.2, **options).interval(number("0.9"))

    assert interval(Decimal) == interval(float)


def test_replicates_as_columns_or_groups_give_the_likelihood_of_every_measurement():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 8)), rng.normal(size=8)
    x[2, :5] = x[1, 0] = np.nan
    options = {"sy": 0.4, "population": ev.FixedPopulation(0.2, 1.5)}
    columns = dict(zip(["x1", "x2", "x3"], x, strict=True), y=y)
    wide = ev.Problem(LINE, columns, replicates={"x": ["x1", "x2", "x3"]}, **options)
    rows = {"x": x.T.ravel(), "y": y.repeat(3), "id": np.arange(8).repeat(3)}
    long = ev.Problem(LINE, rows, group="id", **options)
    a, b, sx, expected = 0.3, 1.2, 0.7, []
    for row in range(8):
        seen = x[~np.isnan(x[:, row]), row]
        gains, sds = np.array([*[1] * len(seen), b]), np.array([*[sx] * len(seen), 0.4])
        law = stats.multivariate_normal(
            0.2 * gains, 1.5**2 * np.outer(gains, gains) + np.diag(sds**2)
        )
        expected.append(law.logpdf([*seen, y[row] - a]))
    for problem in (wide, long):
        found = Likelihood(problem.model).by_row(np.array([a, b, np.log(sx)]))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_repeated_outputs_tell_noise_from_scatter():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, 150)
    level = rng.normal(1 + 2 * true, 0.6)
    data = {"x": rng.normal(true.repeat(3), 0.3), "y": rng.normal(level.repeat(3), 0.2)}
    fit = ev.fit(LINE, data, group=np.arange(150).repeat(3))
    for name, value in {"a": 1, "b": 2, "sx": 0.3, "sy": 0.2, "scatter": 0.6}.items():
        assert fit.estimates[name] == pytest.approx(value, abs=3 * fit.stderr[name])


def test_a_limit_is_kept_and_counts_as_a_probability():
    problem = ev.Problem(LINE, DATA, sx=0, sy=0.5, limit=["upper", "", "", "", None, ">"])
    gaps = (np.array(DATA["y"]) - 1 - 2 * np.array(DATA["x"])) / 0.5
    expected = stats.norm.logpdf(gaps) - np.log(0.5)
    expected[[0, 5]] = stats.norm.logcdf(gaps[0]), stats.norm.logsf(gaps[5])
    np.testing.assert_allclose(Likelihood(problem.model).by_row(np.array([1.0, 2])), expected)


def test_the_simulator_draws_the_stated_noise():
    rows, rng = 40_000, np.random.default_rng(0)
    data = {"x": np.full(rows, 2.0), "y": np.ones(rows)}
    drawn = ev.Problem(LINE, data, sx=0.1, sy=0.3, rho=0.6).redraw({"a": 1, "b": 2}, rng)
    np.testing.assert_allclose(np.cov(drawn["x"], drawn["y"]), [[0.01, 0.018], [0.018, 0.09]], 0.04)
    drawn = ev.Problem(LINE, data, sx=ev.Berkson(0.2), sy=0.3).redraw({"a": 1, "b": 2}, rng)
    assert (np.ptp(drawn["x"]), drawn["y"].std()) == pytest.approx((0, 0.5), abs=0.01)
    problem = ev.Problem(LINE, data, sx=ev.Relative(0.2), sy=ev.Asymmetric(0.1, 0.3))
    drawn = problem.redraw({"a": 1, "b": 2}, rng)
    assert np.log(drawn["x"]).std() == pytest.approx(0.2, rel=0.02)
    # Truth lies above the measurement three times in four, as +0.3 −0.1 says.
    assert np.mean(drawn["y"] < 5) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    "prior",
    [
        *(ev.Normal(1, 2), ev.HalfNormal(2), ev.LogNormal(0.3, 0.7)),
        *(ev.Gamma(3, 2), ev.Uniform(0, 4), ev.GammaPrecision(0.8, 3)),
    ],
    ids=str,
)
def test_priors_match_scipy(prior):
    law, value, step = prior.distribution(stats), np.array([0.5, 1.7]), 1e-4
    np.testing.assert_allclose(prior.log_density(value), law.logpdf(value))
    above, centre, below = (law.logpdf(value + sign * step) for sign in (1, 0, -1))
    first, second = prior.derivatives(value)
    np.testing.assert_allclose(first, (above - below) / (2 * step), atol=1e-4)
    np.testing.assert_allclose(
        second + 0 * value, (above - 2 * centre + below) / step**2, atol=1e-3
    )


def test_options_are_read_from_text_without_running_it():
    assert parse_option("Berkson(Relative(0.02))") == ev.Berkson(ev.Relative(0.02))
    assert parse_option("Asymmetric(lo, upper='hi err')") == ev.Asymmetric("lo", "hi err")
    assert parse_option("Dose (mg/L)") == "Dose (mg/L)"
    for text in ("Normal(0, print(1))", "Normal(0,", "Normal(0, 9**9**9)", "Normal(0, -1)"):
        with pytest.raises(ev.InputError):
            parse_option(text)
