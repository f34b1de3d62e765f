import csv
import io
import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import eivppl as ev
from eivppl.cli import common, main, problem_flags
from eivppl.methods.registry import METHOD_NAMES
from eivppl.model.choices import NOISE_CHOICES, POPULATION_CHOICES
from eivppl.model.problem import OPTIONS

DECAY = Path(__file__).parents[2] / "studies" / "data" / "decay.csv"
FORMULA = "y ~ a*exp(-b*x)"
FIT = f"fit data.csv '{FORMULA}' --sx 0.05 --sy 0.1"
COMPARE = FIT.replace("fit", "compare", 1)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds data.csv; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_bytes(DECAY.read_bytes())

    def run_command(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="module")
def decay_fit():
    return ev.fit(FORMULA, DECAY, sx=0.05, sy=0.1)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_fit_prints_what_python_gives(run, decay_fit):
    status, out, _ = run(f"{FIT} --json --derive 'log(2)/b' -o fit.html")
    printed = strict(out)
    assert status == 0
    assert {"method", "estimates", "stderr", "interval", "notes"} <= printed.keys()
    assert printed["estimates"] == decay_fit.estimates
    half_life = printed["derived"]["log(2)/b"]["estimate"]
    assert half_life == pytest.approx(np.log(2) / decay_fit.estimates["b"])
    assert "log(2)/b" in Path("fit.html").read_text()


def test_fit_and_help_import_nothing_heavy():
    script = f"""
import sys
from eivppl.cli import main
def loaded(*names): return [name for name in names if name in sys.modules]
try:
    main(["--help"])
except SystemExit:
    assert not loaded("numpy", "numba"), "numpy"
assert main(["fit", {str(DECAY)!r}, {FORMULA!r}, "--sx", "0.05", "--json"]) == 0
heavy = "arviz", "pymc", "matplotlib", "xarray", "pandas", "jinja2", "eivppl.sem"
sys.exit(", ".join(loaded(*heavy)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("flag", "text", "expected"),
    [
        ("sx", "`2`", "2"),
        ("sx", "`s=1`", "s=1"),
        ("sx", "`x, mm`=Relative(`sd (%)`)", {"x, mm": ev.Relative("sd (%)")}),
        ("group", "`a=b`", "a=b"),
        ("replicates", "x=`x, 1`,x2", {"x": ["x, 1", "x2"]}),
    ],
)
def test_backticks_always_name_a_column(flag, text, expected):
    assert problem_flags.read_flag(flag, [text]) == expected


def test_a_setting_can_be_false():
    assert problem_flags.read_method("SEM(accelerate=False)").accelerate is False


def test_a_value_may_begin_with_a_minus(run, decay_fit):
    derived = strict(run(f"{FIT} --derive -a/b --save fit.nc --json")[1])["derived"]
    a, b = decay_fit.estimates.values()
    assert derived["-a/b"]["estimate"] == pytest.approx(-a / b)
    assert run("predict fit.nc data.csv --kind true-input --within -1:3")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"), [("--method odr --method naive", "compare"), ("-o fit.json", "is HTML")]
)
def test_fit_refuses_what_it_would_not_do(run, flags, message):
    status, out, error = run(f"{FIT} {flags}")
    assert (status, out) == (2, "")
    assert message in error


def test_version(run):
    assert run("--version")[:2] == (0, f"eivppl {version('eivppl')}\n")


def test_help_lists_every_option_and_method(run):
    for command in ("fit", "compare"):
        status, out, _ = run(f"{command} --help")
        assert status == 0
        assert [name for name in OPTIONS if not re.search(f"--(no-)?{name} ", out)] == []
    assert problem_flags.METHOD_NAMES.split(", ") == list(METHOD_NAMES)
    assert (*NOISE_CHOICES, *POPULATION_CHOICES) == problem_flags.ADAPTATIONS


@pytest.mark.parametrize(
    ("flag", "texts", "value"),
    [
        ("sx", ["Dose error (mg/L)"], "Dose error (mg/L)"),
        (
            "sx",
            ["u=0.1,v=sv", "`a=b`=Relative(sd=0.02)"],
            {"u": 0.1, "v": "sv", "a=b": ev.Relative(0.02)},
        ),
        ("sx", ['Sd("0.005*x + 3e-5")'], ev.Sd("0.005*x + 3e-5")),
        ("sy", ["Sd(max(s*y^2, `a), b`))"], ev.Sd("max(s*y^2, `a), b`)")),
        (
            "sx",
            ["u=Sd('0.1*`u (V)`'),v=Berkson(Sd(0.1*(v >= 1) + 1))"],
            {"u": ev.Sd("0.1*`u (V)`"), "v": ev.Berkson(ev.Sd("0.1*(v >= 1) + 1"))},
        ),
        ("sy", ["Asymmetric(lower=lo, upper=hi)"], ev.Asymmetric("lo", "hi")),
        ("rho", ["u,y=-0.3"], {"u,y": -0.3}),
        ("replicates", ["x=x1, x2"], {"x": ["x1", "x2"]}),
        ("parameters", ["a,b", "c"], ["a", "b", "c"]),
        ("priors", ["flat"], "flat"),
        (
            "priors",
            ["a=Normal(0, 1), sy=HalfNormal(1)"],
            {"a": ev.Normal(0, 1), "sy": ev.HalfNormal(1)},
        ),
        (
            "bounds",
            ["a=0:,b=:-1", "c=(0, None)"],
            {"a": (0, None), "b": (None, -1), "c": (0, None)},
        ),
        ("group", ["2020"], "2020"),
    ],
)
def test_flags_are_read_as_options(flag, texts, value):
    assert problem_flags.read_flag(flag, texts) == value


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (FIT.replace("data.csv", "absent.csv"), "absent.csv"),
        (FIT.replace("--sx 0.05", ""), "sx"),
        (FIT.replace("0.05", "-1"), "negative"),
        (FIT.replace("0.05", "sdx"), "sdx"),
        (FIT.replace("exp", "open"), "open"),
        (f"{FIT} --sx 0.1", "NAME=S"),
        (f"{FIT} --start a=one", "'one' is not a number"),
        (f"{FIT} --bounds a=3", "LOW:HIGH"),
        (f"{FIT} --method best", "choose from"),
        (f"{FIT} --method 'sem(draws=0)'", "draws"),
        (f"{FIT} --method 'sem(3)'", "NAME=VALUE"),
        (f"{FIT} --seed -1", "whole number"),
        (f"{FIT} --derive 'log(2)/c' --save fit.nc", "c"),
        (f"{COMPARE} --method odr --response 'StudentT(4)' -o r.html", "Student-t"),
        ("fit data.csv 'Network(layers=2)' --sx 0.05", "layers"),
        ("predict data.csv data.csv", "data.csv"),
        ("predict fit.nc", "DATA"),
        ("predict fit.nc data.csv --sy 1", "new-y or true-input"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(run, line, cause):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert cause in err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize("command", [FIT, COMPARE])
@pytest.mark.parametrize("output", ["missing/report.html", ".", "./data.csv", "link.html"])
def test_an_unusable_output_is_refused_before_the_work(run, monkeypatch, command, output):
    monkeypatch.setattr(ev.Problem, "__init__", lambda *a, **k: pytest.fail("the work began"))
    Path("link.html").symlink_to("data.csv")
    assert run(f"{command} -o {output}")[0] == 2
    assert Path("data.csv").read_bytes() == DECAY.read_bytes()


def test_a_failed_fit_exits_with_1(run):
    status, out, err = run("fit data.csv 'y ~ a*b*x' --sx 0.05 --json")
    assert (status, out) == (1, "")
    assert "not identified" in err
    assert run("compare data.csv 'y ~ a*b*x' --sx 0.05 --method odr")[0] == 1


def test_an_interruption_keeps_the_earlier_report(run, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(ev.ODR, "run", interrupt)
    Path("r.html").write_text("earlier")
    assert run(f"{COMPARE} --method odr -o r.html") == (130, "", "eivppl: interrupted\n")
    assert Path("r.html").read_text() == "earlier"


def test_compare_ranks_formulas_and_compares_methods_on_the_best(run):
    curves = COMPARE.replace("data.csv", "data.csv 'y ~ a + b*x'")
    status, out, _ = run(f"{curves} --method naive --method 'sem(draws=2)' --json -o r.html")
    printed = strict(out)
    assert status == 0
    assert printed["curves"]["best"] == FORMULA
    assert printed["methods"]["sem(draws=2)"]["curve"] == FORMULA
    report = Path("r.html").read_text()
    assert "Choice of curve" in report
    assert f"--seed {printed['seed']}" in report


@pytest.mark.parametrize(
    ("flags", "predict"),
    [
        ("", lambda fit: fit.predict([0.2, 0.5])),
        ("--kind reading --sx s", lambda fit: fit.predict_from_reading([0.2, 0.5], sx=[0.01, 0.1])),
        ("--kind new-y --level 0.5", lambda fit: fit.predict_new_y([0.2, 0.5], level=0.5)),
        ("--kind true-input --sy 0.02", lambda fit: fit.predict_true_input([1.0, 0.6], sy=0.02)),
    ],
)
def test_predict_gives_what_python_gives(run, decay_fit, flags, predict):
    Path("new.csv").write_text("x,y,s\n0.2,1.0,0.01\n0.5,0.6,0.1\n")
    assert run(f"{FIT} --save fit.nc")[0] == 0
    status, out, _ = run(f"predict fit.nc new.csv {flags}")
    assert status == 0
    rows, expected = list(csv.DictReader(io.StringIO(out))), predict(decay_fit)
    for part in ("estimate", "stderr", "lower", "upper"):
        np.testing.assert_allclose([float(row[part]) for row in rows], expected[part], rtol=1e-6)


def test_predict_lists_every_solution_and_none_as_null(run):
    x = np.linspace(-2, 2, 21)
    data = {"x": x, "y": x**2 + 0.01 * np.cos(9 * x)}
    ev.fit("y ~ a + b*x**2", data, sx=0.01, sy=0.05).save("fit.nc")
    Path("new.csv").write_text("y\n1\n-5\n")
    rows = strict(run("predict fit.nc new.csv --kind true-input --json")[1])["predictions"]
    assert [(row["point"], row["solutions"]) for row in rows] == [(1, 2), (1, 2), (2, 0)]
    assert [row["estimate"] for row in rows[:2]] == pytest.approx([-1, 1], abs=0.02)
    assert rows[2]["estimate"] is None


def test_predict_writes_no_cell_that_a_spreadsheet_would_run(run):
    x = np.arange(6.0)
    ev.fit("y ~ a + b*`=1+1`", {"=1+1": x, "y": x + np.cos(x)}, sx=0).save("fit.nc")
    Path("new.csv").write_text("=1+1\n2\n")
    assert run("predict fit.nc new.csv -o out.csv")[0] == 0
    assert Path("out.csv").read_text().startswith("point,'=1+1,estimate")


def test_json_has_no_nan(capsys):
    common.print_json({"a": [np.nan, np.float32("inf")], "b": np.array([[1.0, np.nan]])})
    assert strict(capsys.readouterr().out) == {"a": [None, None], "b": [[1.0, None]]}


def windows_pipe(monkeypatch):
    """Make standard output what Windows gives a pipe, and return the bytes that reach it."""
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252", newline="\r\n"))
    monkeypatch.setattr("os.linesep", "\r\n")
    return written


def test_output_is_utf8_whatever_the_code_page(tmp_path, monkeypatch):
    path = tmp_path / "data.csv"
    path.write_text("x,λ\n1,-2.1\n2,-3.9\n3,-6.1\n4,-8\n", encoding="utf-8")
    written = windows_pipe(monkeypatch)
    assert main(["compare", str(path), "λ ~ b*x", "--sx", "0.1", "--method", "naive"]) == 0
    assert "λ ~ b*x" in written.getvalue().decode()
    assert "b = −2.0" in written.getvalue().decode()


def test_predictions_have_single_line_ends_on_windows(tmp_path, monkeypatch):
    ev.fit(FORMULA, DECAY, sx=0.05, sy=0.1, method="naive").save(tmp_path / "fit.nc")
    written = windows_pipe(monkeypatch)
    assert main(["predict", str(tmp_path / "fit.nc"), str(DECAY)]) == 0
    assert written.getvalue().count(b"\r") == written.getvalue().count(b"\n") > 1


def test_the_levels_of_an_sd_can_be_derived_from(run):
    line = f"fit data.csv '{FORMULA}' --sx 'Sd(s)' --sy 'Sd(2*s)' --method odr --derive 2*s --json"
    found = strict(run(line)[1])
    expected = ev.fit(FORMULA, DECAY, sx=ev.Sd("s"), sy=ev.Sd("2*s"), method="odr").estimates
    assert found["estimates"] == pytest.approx(expected)
    assert found["derived"]["2*s"]["estimate"] == pytest.approx(2 * expected["s"])


def test_no_adapt_turns_choices_off(run):
    Path("data.csv").write_text(DECAY.read_text().rstrip() + "\n0.5,9\n")
    found = strict(run(f"{FIT} --no-adapt growth --json --derive 100*wild_odds")[1])
    assert 0.2 < found["derived"]["100*wild_odds"]["estimate"] < 5
    for flags in ("--no-adapt", "--no-adapt scale,wild-rows", "--no-adapt wild_rows"):
        assert "wild_odds" not in strict(run(f"{FIT} {flags} --json")[1])["estimates"]
    status, _, errors = run(f"{FIT} --no-adapt outliers")
    assert status == 2
    assert "'outliers' is not one of error_bars" in errors
