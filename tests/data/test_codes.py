import json

import numpy as np
import pytest

import eivppl as ev
from eivppl.cli import main

LINE = "y ~ a + b*x"
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, 60)
Y = 1 + 2 * X + RNG.normal(0, 0.3, 60)
SY = RNG.uniform(0.3, 0.4, 60)
KEPT = np.delete(np.arange(60), [3, 7])
SLOPE = np.polyfit(X[KEPT], Y[KEPT], 1, w=1 / SY[KEPT])[0]


def coded(name, code, dtype=float):
    data = {"x": X.copy(), "y": Y.copy(), "sy": SY.copy()}
    data[name][[3, 7]] = code
    return data | {name: data[name].astype(dtype)}


@pytest.mark.parametrize(
    ("name", "code", "dtype"),
    [("y", -999, float), ("x", -99, float), ("sy", 99, float), ("y", -99.9, np.float32)],
)
def test_a_code_is_refused_until_it_is_named(name, code, dtype):
    data = coded(name, code, dtype)
    with pytest.raises(ev.InputError, match=rf"'{name}' holds {code}.* rows 4, 8 .*missing="):
        ev.Problem(LINE, data, sx=0, sy="sy")
    for missing in (code, [code, -1], {name: code}):
        fit = ev.fit(LINE, data, method="naive", sx=0, sy="sy", missing=missing)
        assert fit.estimates["b"] == pytest.approx(SLOPE)


def test_codes_in_an_array_of_sds_and_in_labels():
    data, sy = {"x": X, "y": Y}, coded("sy", 99)["sy"]
    with pytest.raises(ev.InputError, match="holds 99"):
        ev.Problem(LINE, data, sx=0, sy=sy)
    assert ev.Problem(LINE, data, sx=0, sy=sy, missing=99).rows == 58
    with pytest.raises(ev.InputError, match="group is missing in rows 1, 2"):
        ev.Problem(LINE, data | {"g": [-9, -9, *range(58)]}, sx=0.1, group="g", missing=-9)


def test_naming_one_code_does_not_excuse_another():
    with pytest.raises(ev.InputError, match="holds -99,"):
        ev.Problem(LINE, coded("x", -99), sx=0, missing=-999)


def test_a_code_that_is_the_only_negative_value_is_refused():
    with pytest.raises(ev.InputError, match="holds -999"):
        ev.Problem(LINE, {"x": [0, 2000, -999, 9000], "y": [1, 2, 3, 4]}, sx=0)


@pytest.mark.parametrize("x", [[10, 50, 70, 99], [-150, -99, -20, 5], [0, 0, 99, 99]])
def test_a_code_among_the_other_values_is_a_number(x):
    assert ev.Problem(LINE, {"x": x, "y": [1, 2, 3, 5]}, sx=0).rows == 4


@pytest.mark.parametrize("missing", [[], {"x": []}])
def test_a_far_value_can_be_declared_a_measurement(missing):
    assert ev.Problem(LINE, coded("x", 999), sx=0, missing=missing).rows == 60


@pytest.mark.parametrize("missing", ["-999", [np.nan], {"x": {"y": 1}}, {"z": -999}])
def test_unusable_codes_are_refused(missing):
    with pytest.raises(ev.InputError, match=r"missing must be|no column 'z'"):
        ev.Problem(LINE, {"x": X, "y": Y}, sx=0, missing=missing)


def test_a_saved_fit_keeps_its_codes_for_new_tables(tmp_path):
    data = coded("y", -999) | {"unused": X}
    missing = {"x": -99, "y": -999, "unused": 0}
    ev.fit(LINE, data, method="naive", sx=0, sy="sy", missing=missing).save(tmp_path / "fit.nc")
    fit = ev.load(tmp_path / "fit.nc")
    assert fit.problem.rows == 58
    predicted = fit.predict({"x": [0, 1, -99, 999]})["estimate"].values
    np.testing.assert_allclose(predicted[1:] - predicted[0], SLOPE * np.array([1, np.nan, 999]))


def test_a_saved_fit_opens_whatever_its_columns_hold(tmp_path):
    fit = ev.fit(LINE, coded("y", -999), method="naive", sx=0, sy="sy", missing=[])
    fit.problem.options["missing"] = None
    fit.save(tmp_path / "fit.nc")
    assert ev.load(tmp_path / "fit.nc").problem.columns["y"][3] == -999


@pytest.mark.parametrize("flags", [["-999"], ["-999", "-1"], ["y=-999,-1", "x=none"]])
def test_the_flag(tmp_path, capsys, flags):
    rows = np.column_stack([X, coded("y", -999)["y"], SY])
    np.savetxt(tmp_path / "data.csv", rows, delimiter=",", header="x,y,sy", comments="")
    words = ["fit", str(tmp_path / "data.csv"), LINE, "--sx", "0", "--sy", "sy"]
    words += ["--method", "naive", "--json"]
    assert main(words) == 2
    assert main(words + [word for flag in flags for word in ("--missing", flag)]) == 0
    assert json.loads(capsys.readouterr().out)["estimates"]["b"] == pytest.approx(SLOPE)
