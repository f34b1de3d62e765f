"""Files that eivppl 0.1.0 saved must open whole, and give the answers that it gave.

Nearly all names used here are documented, so that these tests outlive any change to the inside.
"""

import json
import shutil
from functools import cache
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eivppl as ev
from tests.released.questions import QUESTIONS, function_of, plain, stored

HERE = Path(__file__).parent
FITS = {
    path.stem: json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    for path in sorted(HERE.glob("fits/*.nc"))
}
STUDIES = {
    path.parent.name: json.loads(path.with_name("answers.json").read_text(encoding="utf-8"))
    for path in sorted(HERE.glob("studies/*/spec.toml"))
}
FINISHED = [name for name in STUDIES if name != "unfinished"]

# How far an answer that is worked out afresh may move, in its own standard errors.
TOLERANCES = {
    "predict": 1e-6,
    "predict_from_reading": 1e-6,
    "predict_true_input": 1e-5,
    # The release's profile search stopped within 2% of the way to an end, two errors out.
    "interval": 0.04,
    "derive": 0.04,
    "predict_new_y": 1e-4,  # This holds it to the same quasi-random numbers.
    "pointwise_log_likelihood": 1e-4,  # It has no standard error, so this one is absolute.
}
# The release mirrored an upper end of these from the lower one, and so missed it by up to this.
MIRRORED = dict.fromkeys(["estimated-sy", "scatter", "student"], 0.08)
# The release's rule missed two rows' narrow peaks at draws of a small sy, as dense sums confirm.
RELEASED_RULES = {"draws": 0.012}


@cache
def load(name):
    return ev.load(HERE / "fits" / f"{name}.nc", function_of(name))


def assert_holds(got, expected, where=""):
    """Check that all of `expected` is there, to rounding. A dictionary may have gained keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= got.keys(), where
        for key, item in expected.items():
            assert_holds(got[key], item, f"{where}/{key}")
    elif np.asarray(expected).dtype.kind == "f":
        expected = np.array(expected)
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        assert np.shape(got) == expected.shape, where
        assert_allclose(got, expected, rtol=1e-11, atol=1e-14 * size, err_msg=where)
    else:
        assert got == expected, where


def assert_answers(fit, name, question):
    got = plain(QUESTIONS[question](fit, FITS[name]["new"]))
    expected = FITS[name]["answers"][question]
    if question == "pointwise_log_likelihood" and name.startswith("limits-relative"):
        # The release gave these rows' limits the Jacobian of a logarithm, which is not theirs.
        (y,) = fit.to_datatree()["observed_data"].data_vars.values()
        limited = np.isin(y, [y.min(), y.max()]) & (np.equal.outer(y.values, y.values).sum(0) > 1)
        expected = {"estimate": expected["estimate"] + limited * np.log(y.values)}
    if question == "pointwise_log_likelihood" and fit.is_posterior:
        # Rules of a few nodes serve the draws. Ours must be no further from exact than those were.
        with patch("eivppl.results.pointwise.TOLERANCE", 0.0):
            exact = plain(QUESTIONS[question](fit, FITS[name]["new"]))["estimate"]
        released = np.abs(np.subtract(expected["estimate"], exact)).max()
        assert released < RELEASED_RULES.get(name, 0.003)
        assert_allclose(got["estimate"], exact, rtol=0, atol=max(released, TOLERANCES[question]))
        return
    for key, values in expected.items():
        mirrored = MIRRORED.get(name, 0) * ((question, key) == ("interval", "upper"))
        if np.asarray(values).dtype.kind != "f":
            assert got[key] == values, key
            continue
        errors = expected.get("candidate_stderr" if "candidate" in key else "stderr", 1)
        scale = np.where(np.isfinite(errors) & np.greater(errors, 0), errors, 1)
        assert np.shape(got[key]) == np.shape(values), key
        assert_allclose(
            got[key] / scale,
            values / scale,
            rtol=1e-12,
            atol=max(TOLERANCES[question], mirrored),
            err_msg=key,
        )


@pytest.mark.parametrize("name", FITS)
def test_a_fit_holds_all_that_it_held(name):
    assert_holds(stored(load(name)), FITS[name]["stored"])


@pytest.mark.parametrize(
    ("name", "question"), [(name, question) for name in FITS for question in FITS[name]["answers"]]
)
def test_a_fit_answers_as_it_did(name, question):
    assert_answers(load(name), name, question)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_can_be_saved_again(name, tmp_path):
    load(name).save(tmp_path / "again.nc")
    again = ev.load(tmp_path / "again.nc", function_of(name))
    assert_holds(stored(again), stored(load(name)))
    for ask in QUESTIONS["interval"], QUESTIONS["predict_new_y"]:
        assert_holds(*(plain(ask(fit, FITS[name]["new"])) for fit in (again, load(name))))


def test_a_fit_opens_and_is_saved_again_without_its_function(tmp_path):
    bare = ev.load(HERE / "fits" / "function.nc")
    assert_holds(stored(bare), FITS["function"]["stored"])
    with pytest.raises(ev.InputError, match="curve="):
        bare.predict(3)
    bare.save(tmp_path / "again.nc")
    assert_answers(ev.load(tmp_path / "again.nc", function_of("function")), "function", "predict")
    with pytest.raises(ev.InputError, match="other values"):
        ev.load(HERE / "fits" / "function.nc", lambda x, a, b: a + b * x)


@pytest.mark.parametrize("name", ["odr", "naive", "rho-odr", "row-covariance"])
def test_the_saved_problem_can_be_fitted_again(name):
    saved = load(name)
    again = (ev.ODR() if saved.method == "odr" else ev.Naive()).fit(saved.problem)
    for key, error in saved.stderr.items():
        assert again.estimates[key] == pytest.approx(saved.estimates[key], abs=1e-4 * error)
        assert again.stderr[key] == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("name", ["limits-both", "nuts", "spline-sem", "failed-unidentified"])
def test_a_fit_is_printed_and_reported(name, tmp_path):
    fit, method = load(name), FITS[name]["stored"]["method"]
    fit.to_html(tmp_path / "report.html")
    assert method in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert method in str(fit)
    assert method in json.dumps(fit.to_dict())


@pytest.mark.parametrize("name", FINISHED)
def test_a_study_holds_all_that_it_held(name):
    dataset, expected = ev.load_results(HERE / "studies" / name), STUDIES[name]
    assert_holds(plain(dataset), expected["results"])
    assert_holds(plain(dataset.attrs), expected["attrs"])
    assert_holds(
        {key: list(v.dims) for key, v in dataset.variables.items()}, expected["dimensions"]
    )


def run_again(name, folder):
    """Run a study again in a copy of its folder, and return its results.

    Only the version that began a study need resume it. Another may refuse, which gives None here,
    but it must say why and leave the results as they are.
    """
    saved = HERE / "studies" / name
    shutil.copytree(saved, folder, dirs_exist_ok=True)
    try:
        return ev.run_study(folder / "spec.toml", folder, workers=1)
    except ev.InputError as error:
        if version("eivppl") == "0.1.0" or "eivppl" not in str(error):
            raise
    for file in saved.iterdir():
        assert file.suffix == ".sqlite" or (folder / file.name).read_bytes() == file.read_bytes()
    return None


@pytest.mark.parametrize("name", FINISHED)
def test_a_study_gives_its_tables_again_from_its_saved_repeats(name, tmp_path):
    if results := run_again(name, tmp_path):
        # These include each fit's seconds, which no second run would match.
        assert_holds(plain(results.dataset), STUDIES[name]["results"])
        expected = pd.read_csv(HERE / "studies" / name / "summary.csv")
        labels = expected.drop(columns=["value", "mcse", "repeats"])
        got = labels.merge(pd.read_csv(tmp_path / "summary.csv"), how="left")
        pd.testing.assert_frame_equal(got[expected.columns], expected, rtol=1e-9, atol=1e-12)


def test_an_unfinished_study_is_resumed(tmp_path):
    if results := run_again("unfinished", tmp_path):
        got, expected = plain(results.dataset), STUDIES["unfinished"]["results"]
        assert got["status"] == expected["status"]
        kept = np.equal(got["seconds"], expected["seconds"])
        assert kept.sum() == STUDIES["unfinished"]["saved"] < kept.size
        for key in "estimate", "stderr", "lower", "upper", "truth":
            assert_allclose(got[key], expected[key], atol=1e-5, err_msg=key)
