import copy
import secrets
import sys
import textwrap

import pytest

LINE = {
    "curve": "y ~ a + b*x",
    "truth": {"a": 1, "b": 2},
    "n": 30,
    "population": {"x": {"law": "normal", "mean": 0, "sd": 1}},
    "sx": 0.3,
    "sy": 0.5,
}


@pytest.fixture
def spec():
    """Return a function that makes a small spec, given changes to its design and its top table."""

    def make(design=(), **top):
        line = {k: v for k, v in (copy.deepcopy(LINE) | dict(design)).items() if v is not None}
        return {"seed": 1, "repeats": 4, "designs": {"line": line}, "methods": ["naive"]} | top

    return make


@pytest.fixture
def no_report(monkeypatch):
    """Skip the drawing, which takes longer than a small study's fits."""
    monkeypatch.setattr("eivppl.report.study.write_study_report", lambda *_: None)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Return a function that writes a user's module in the working folder, and gives its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source, name=None):
        name = name or f"user_{secrets.token_hex(4)}"
        header = "import dataclasses\nimport numpy as np\nimport eivppl as ev\n"
        (tmp_path / f"{name}.py").write_text(header + textwrap.dedent(source))
        sys.modules.pop(name, None)
        return name

    return write
