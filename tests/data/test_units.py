import datetime as dt

import astropy.units as astropy
import numpy as np
import pint
import pytest
import xarray as xr
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked

import eivppl as ev
from eivppl.data import read_table

PINT = pint.UnitRegistry()
LINE = "y ~ a + b*x"
RNG = np.random.default_rng(0)
TRUE = RNG.normal(10, 2, 200)
X, Y = TRUE + RNG.normal(0, 1.2, 200), 1 + 2 * TRUE + RNG.normal(0, 0.5, 200)


@pytest.fixture(params=[astropy, PINT], ids=["astropy", "pint"])
def u(request):
    return request.param


@pytest.fixture
def data(u):
    return {"x": X * u.arcsec, "y": Y * u.m, "sx": np.full(200, 0.02) * u.arcmin}


def test_the_slope_is_demings(u, data):
    (xx, xy), (_, yy) = np.cov(X, Y)
    gap = yy - (0.5 / 1.2) ** 2 * xx
    slope = (gap + np.hypot(gap, 2 * 0.5 / 1.2 * xy)) / (2 * xy)
    for sx in ("sx", 0.02 * u.arcmin, data["sx"], list(data["sx"]), 1.2):
        fit = ev.fit(LINE, data, method="odr", sx=sx, sy=50 * u.cm)
        assert fit.estimates["b"] == pytest.approx(slope, rel=1e-5)


def test_every_way_to_state_noise(u, data):
    sy = ev.Asymmetric(10 * u.cm, 200 * u.mm)
    problem = ev.Problem(LINE, data, sx=ev.Berkson("sx"), sy=sy)
    np.testing.assert_allclose(problem.sds["x"], 1.2)
    np.testing.assert_allclose(np.mean(problem.error_bars["y"], axis=1), [0.1, 0.2])
    problem = ev.Problem(LINE, data, sx=1, sy=ev.Relative(2 * u.percent), rho=30 * u.percent)
    assert (problem.readings["y"].sd, problem.options["rho"]) == pytest.approx((0.02, 0.3))
    problem = ev.Problem(LINE, data, sx=1, covariance={"y": 2500 * np.eye(200) * u.cm**2})
    np.testing.assert_allclose(problem.sds["y"], 0.5)
    problem = ev.Problem(LINE, data, sx=1, bounds={"sy": (10 * u.cm, None)})
    assert problem.constraints.bounds["sy"] == pytest.approx((0.1, np.inf))


def test_replicates_take_the_unit_of_the_first(u):
    data = {"x1": X * u.m, "x2": 100 * (X + 1) * u.cm, "y": Y}
    problem = ev.Problem(LINE, data, replicates={"x": ["x1", "x2"]})
    np.testing.assert_allclose(problem.columns["x"], X + 0.5)


def test_one_sd_serves_variables_of_different_units(u):
    data = {"x": X * u.m, "y": Y * u.cm, "z": Y * u.m, "s": np.full(200, 5) * u.mm}
    for sy in ("s", 5 * u.mm):
        sds = ev.Problem("y ~ a*x; z ~ b*x", data, sx="s", sy=sy).sds
        assert [sds[name][0] for name in "xyz"] == pytest.approx([0.005, 0.5, 0.005])


def test_an_sd_is_a_difference():
    for x, sx in [
        (PINT.Quantity(X, "degC"), 500 * PINT.mK),
        (X * PINT.K, PINT.Quantity(0.9, "degF")),
        (X * astropy.ABmag, 500 * astropy.mmag),
        (X * astropy.arcsec, 0.5 / 60 * PINT.arcmin),
        (X * astropy.hour, dt.timedelta(minutes=30)),
        (np.arange(200).astype("datetime64[D]"), 12 * PINT.hour),
    ]:
        np.testing.assert_allclose(ev.Problem(LINE, {"x": x, "y": Y}, sx=sx).sds["x"], 0.5)


def test_what_cannot_be_converted_is_refused(u, data):
    for changes, cause in [
        ({"sx": 1 * u.kg}, "sx .* cannot be converted to arcsec"),
        ({"sx": ev.Relative(1 * u.m)}, "a pure number"),
        ({"data": data | {"x": X}}, "have no unit"),
        ({"fixed": {"a": 1 * u.arcsec}}, "parameters have none"),
        ({"bounds": {"a": [0, 1] * u.m}}, "parameters have none"),
        ({"population": ev.FixedPopulation(1 * u.arcmin, 1)}, "plain numbers"),
    ]:
        with pytest.raises(ev.InputError, match=cause):
            ev.Problem(LINE, data, sx="sx").with_options(**changes)


def test_other_data_get_their_own_conversion(u, data):
    problem = ev.Problem(LINE, data, sx=0.02 * u.arcmin)
    changed = problem.with_options(data=data | {"x": X * u.arcmin})
    np.testing.assert_allclose(changed.sds["x"], 0.02)


def test_new_points_are_converted_even_after_saving(u, data, tmp_path):
    fit = ev.fit(LINE, data, sx="sx", sy=50 * u.cm, population="normal", scatter=False)
    fit.save(tmp_path / "fit.nc")
    height = fit.estimates["a"] + 12 * fit.estimates["b"]
    plain = fit.predict_from_reading(12, sx=3)["estimate"]
    for each in (fit, ev.load(tmp_path / "fit.nc")):
        assert each.predict(0.2 * u.arcmin)["estimate"] == pytest.approx(height)
        assert each.predict_true_input(100 * height * u.cm)["estimate"] == pytest.approx(12)
        new = {"x": 0.2 * u.arcmin, "sx": 0.05 * u.arcmin}
        assert each.predict_from_reading(new)["estimate"] == pytest.approx(float(plain))
        with pytest.raises(ev.InputError, match="cannot be converted"):
            each.predict(1 * u.kg)


@pytest.mark.parametrize(
    "table",
    [
        Table({"x": MaskedColumn([1, 7, 3], mask=[0, 1, 0], unit="m"), "wide": np.eye(3)}),
        QTable({"x": Masked([1, 7, 3] * astropy.m, mask=[0, 1, 0])}),
        [{"x": 1 * astropy.m}, {}, {"x": 300 * astropy.cm}],
        xr.Dataset({"x": ("row", [1, np.nan, 3] * PINT.m)}),
    ],
    ids=["Table", "QTable", "records", "xarray"],
)
def test_tables_keep_their_units_and_gaps(table):
    reading = read_table(table).reading("x")
    np.testing.assert_array_equal(reading.values, [1, np.nan, 3])
    assert str(reading.unit) in ("m", "meter")
