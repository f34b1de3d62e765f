import json

import numpy as np
import pytest

import eivppl as ev
from eivppl.cli import main


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 40)
    y = np.sin(x) + 0.1 * rng.standard_normal(40)
    rows = [f"{a},{b},0.1" for a, b in zip(x, y, strict=True)]
    (tmp_path / "data.csv").write_text("\n".join(["t,y,st", *rows, "0.5,,0.1"]))
    return str(tmp_path / "data.csv"), x, y


def test_json_holds_what_python_gives(data, capsys):
    path, x, y = data
    flags = "--x t --sx st --sy 0.1 --ridge 1e-3:10:5 --width 1 --criterion corrected-sic --json"
    assert main(["sic", path, *flags.split()]) == 0
    printed, ridges = json.loads(capsys.readouterr().out), np.geomspace(1e-3, 10, 5)
    scores = ev.sic(x, y, ridge=ridges, width=1.0, sy=0.1, sx=0.1)
    np.testing.assert_allclose(printed["scores"]["corrected-sic"], [scores])
    assert printed["ridge"] == pytest.approx(ridges[scores.argmin()])
    assert "row 41" in printed["notes"][-1]


def test_the_default_needs_no_noise_levels(data, capsys):
    assert main(["sic", data[0], "--x", "t"]) == 0
    assert "leave-one-out chose ridge" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no column 'x'"),
        ("--x t --criterion sic", "needs sy"),
        ("--x t --ridge 1:0.1:5", "LOW:HIGH:COUNT"),
        ("--x t --width wide", "--width wide"),
        ("--x t --sy 1 --sx 1 --sx 2", "once for each input"),
    ],
)
def test_bad_input_exits_with_two(data, capsys, flags, message):
    assert main(["sic", data[0], *flags.split()]) == 2
    assert message in capsys.readouterr().err
