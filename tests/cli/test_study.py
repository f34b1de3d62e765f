import pytest

import eivppl as ev
from eivppl.cli import main

SPEC = """
seed = 1
repeats = 50
methods = ["odr"]
[designs.line]
curve = "y ~ a + b*x"
truth = { a = 1, b = 2 }
n = 20
population.x = { law = "normal", mean = 0, sd = 1 }
sx = 0.3
sy = 0.5
"""


@pytest.fixture(autouse=True)
def spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text(SPEC)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_study_writes_its_files_and_a_repeat_reruns_alone(tmp_path, capsys, repeats):
    words = f"study spec.toml -o a/b --repeats {repeats} --workers 1 --figures pdf"
    assert main(words.split()) == 0
    assert f"{repeats} fit" in capsys.readouterr().out
    assert {"report.html", "summary.csv"} < {path.name for path in tmp_path.glob("a/b/*")}
    assert (tmp_path / "a/b/figures/coverage-odr.pdf").read_bytes().startswith(b"%PDF")
    fit = ev.rerun_repeat("spec.toml", "line", "odr", repeats - 1)
    assert ev.load_results("a/b")["estimate"][0, 0, -1].values.tolist() == [*fit.estimates.values()]
    assert main(["study", "spec.toml", "--rerun", "line", "odr", str(repeats - 1)]) == 0
    assert str(fit).splitlines()[3] in capsys.readouterr().out


def test_a_study_in_which_every_fit_is_refused_still_reports(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC + "censor.x = { below = 0 }")
    assert main(["study", "spec.toml", "-o", "out", "--repeats", "2", "--workers", "1"]) == 0
    assert "2 of 2 fits failed or were refused" in (tmp_path / "out/report.html").read_text()
    assert ev.load_results("out")["estimate"].count() == 0


def test_whole_sets_of_true_values_can_be_a_factor(tmp_path):
    levels = "factors.truth = [{ a = 0, b = 1 }, { a = 5, b = 3 }]"
    (tmp_path / "spec.toml").write_text(SPEC + levels)
    assert main(["study", "spec.toml", "-o", "out", "--repeats", "2", "--workers", "1"]) == 0
    assert ev.load_results("out")["truth"][:, 0, 0].values.tolist() == [[0, 1], [5, 3]]


def test_check_lists_the_work(capsys):
    assert main(["study", "spec.toml", "--check"]) == 0
    assert "line | odr | 50 repeats" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.toml -o out", "Cannot read the spec"),
        ("spec.toml -o spec.toml", "as the output folder"),
        ("spec.toml --rerun curve odr 0", "Allowed: line"),
        ("spec.toml --rerun line ord 0", "Did you mean 'odr'"),
        ("spec.toml --rerun line odr first", "whole number"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, capsys, words, message):
    assert main(["study", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
