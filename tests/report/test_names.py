"""Any name that a table or a spec can hold reaches the files and the reports."""

import numpy as np
import pytest

import eivppl as ev
from eivppl.report import data_plots
from eivppl.report.figures import figure_style

DOSE = "Dose (mg/L)"


def table(*outputs):
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 40)
    return {DOSE: rng.normal(true, 0.1)} | {name: rng.normal(true, 0.3) for name in outputs}


def test_a_fit_with_the_libraries_own_names_is_saved_exported_and_reported(tmp_path):
    import arviz as az

    outputs = ("sample", "row", "row_", r"$\bad{/$")
    curve = "; ".join(f"`{name}` ~ draw + draw_*`{DOSE}`" for name in outputs)
    method = ev.Quadrature(draws=400)
    fit = ev.fit(curve, table(*outputs), sx=0.1, population="normal", method=method, seed=1)
    fit.save(tmp_path / "fit.nc")
    assert ev.load(tmp_path / "fit.nc").estimates == fit.estimates
    tree = fit.to_datatree(log_likelihood=True)
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    assert len(tree["observed_data"].data_vars) == len(outputs)
    assert len(az.extract(tree).data_vars) == len(fit.chains)
    fit.to_html(tmp_path / "fit.html")
    assert "Not checked" not in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_a_label_that_begins_with_an_underscore_is_in_the_legend(monkeypatch):
    monkeypatch.setattr(data_plots, "embed", lambda axes, _: axes)
    fit = ev.fit(f"y ~ b*`{DOSE}`", table("y"), sx=0.1, method="naive")
    with figure_style():
        (axes,) = data_plots.curve_images(fit.problem, {"_mine": fit}, "_mine", {"_mine": "red"})
    assert any(label.endswith("_mine") for label in axes.get_legend_handles_labels()[1])


def design(x, curve):
    law = {"law": "normal", "mean": 0, "sd": 1}
    return {"curve": curve, "n": 20, "population": {x: law}, "sx": {x: 0.1}, "sy": 0.3}


@pytest.mark.parametrize("x", [DOSE, "Sepal.Length"])
def test_a_factor_can_name_any_column(x, tmp_path):
    line = design(x, f"y ~ b*`{x}`") | {"truth": {"b": 1}, "factors": {"sx": {x: [0.1, 0.2]}}}
    methods = {"_$a/b^$": {"method": "naive"}}
    spec = {"seed": 1, "repeats": 2, "designs": {"../線": line}, "methods": methods}
    results = ev.run_study(spec, tmp_path, workers=1, figures="svg")
    assert results.summary[f"sx.{x}"].unique().tolist() == ["0.1", "0.2"]
    assert ev.load_results(tmp_path).coords[f"sx.{x}"].values.tolist() == ["0.1", "0.2"]


def test_calibration_draws_a_parameter_with_the_name_of_a_dimension(tmp_path):
    fit = {"priors": {"draw": "Normal(1, 0.2)"}, "population": "normal", "scatter": False}
    line = design("x", "y ~ draw*x") | {"truth": {"draw": 1}, "fit": fit}
    methods = {"quadrature": {"settings": {"draws": 400}}}
    spec = {"kind": "calibration", "seed": 1, "repeats": 4, "designs": {"line": line}}
    ev.run_study(spec | {"methods": methods}, tmp_path, workers=1)
    assert "Ranks of draw" in (tmp_path / "report.html").read_text(encoding="utf-8")
