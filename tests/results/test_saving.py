import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import eivppl as ev


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def test_every_part_and_method_comes_back(any_fit, path, table):
    any_fit.save(path)
    stated = any_fit.problem.stated_curve
    loaded = ev.load(path, stated if callable(stated) else None)
    assert loaded.problem.model.curve.tally.count == 0
    assert loaded.to_dict() == any_fit.to_dict()
    assert str(loaded) == str(any_fit)
    assert_array_equal(loaded.draws, any_fit.draws)
    xr.testing.assert_identical(loaded.restored, any_fit.restored)
    new = {name: values[:2] for name, values in table.items()}
    xr.testing.assert_allclose(loaded.predict_new_y(new), any_fit.predict_new_y(new), rtol=1e-12)
    assert_allclose(*([*fit.interval(0.8).values()] for fit in (loaded, any_fit)))


def test_nothing_else_is_needed(table, tmp_path, path):
    data, matrix = tmp_path / "data.csv", tmp_path / "covariance.csv"
    pd.DataFrame(table).to_csv(data)
    np.savetxt(matrix, 0.04 * np.eye(60), delimiter=",")
    sy = pd.Series(np.full(60, 0.3))
    fit = ev.fit("y ~ a + b*x", data, sy=sy, covariance={"x": matrix}, method="odr")
    fit.save(path)
    data.unlink()
    matrix.unlink()
    loaded = ev.load(path)
    assert loaded.problem.sources.table.names == ("x", "y")
    assert ev.ODR().fit(loaded.problem).estimates == fit.estimates


def test_a_function_is_passed_in_again(fitted, path):
    fit = fitted("function")
    fit.save(path)
    ev.load(path).save(path)
    loaded = ev.load(path)
    assert loaded.interval(0.9) == fit.interval(0.9)
    assert str(loaded) == str(fit)
    assert "restored" in loaded.to_datatree()
    with pytest.raises(ev.InputError, match=r"curve=the_function"):
        loaded.predict(3)
    with pytest.raises(ev.InputError, match="other values"):
        ev.load(path, lambda x, a, b: a + b * x)
    same = ev.load(path, lambda x, a, b: a + x * (b + x / 10))
    assert_allclose(same.predict(3).upper, fit.predict(3).upper)


def test_a_failed_fit_stays_failed(table, path):
    with pytest.raises(ev.FitError) as failure:
        ev.fit("y ~ a + b*c*x", table, sx=0.2, sy=0.3)
    failure.value.partial.save(path)
    assert "not identified" in ev.load(path).failure


@pytest.mark.parametrize(
    ("attribute", "change", "message"),
    [
        ("format_version", lambda old: 3, "version 3.*Upgrade"),
        ("format", lambda old: "other", "not a fit"),
        ("record", lambda old: old[:-9], "damaged"),
        ("record", lambda old: old.replace('"Normal"', '"exec"'), "damaged"),
        ("curve", lambda old: json.dumps(json.loads(old) | {"text": "y ~ open(x)"}), "damaged"),
    ],
)
def test_altered_files_are_refused(fitted, path, attribute, change, message):
    fitted("constraints").save(path)
    with h5py.File(path, "r+") as file:
        file.attrs[attribute] = change(file.attrs[attribute])
    with pytest.raises(ev.InputError, match=message):
        ev.load(path)


def test_other_refusals(fitted, path):
    with pytest.raises(ev.InputError, match="Cannot read"):
        ev.load(path)
    with pytest.raises(ev.InputError, match="no folder"):
        fitted("mode").save(path / "deeper.nc")
    fitted("mode").save(path)
    with pytest.raises(ev.InputError, match="its own curve"):
        ev.load(path, lambda x, a, b: a)
    for content in path.read_bytes()[:3000], b"x,y\n1,2\n", b"":
        path.write_bytes(content)
        with pytest.raises(ev.InputError, match="not a fit"):
            ev.load(path)


def test_a_failed_write_keeps_the_earlier_file(fitted, path, monkeypatch):
    fitted("mode").save(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ev.InputError, match="No space"):
        fitted("odr").save(path)
    assert ev.load(path).method == "quadrature"
    assert list(path.parent.iterdir()) == [path]
