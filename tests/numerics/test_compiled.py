"""Kernels are compiled once, say so, and work where nothing can be written."""

import os
import subprocess
import sys

import numpy as np
import pytest

import eivppl as ev
from eivppl.numerics import compiled, elementary
from eivppl.numerics.compiled import KERNELS, NOTICE
from studies.feature_cases import simulate

SCRIPT = """
from eivppl.numerics.compiled import kernel

@kernel
def double(x):
    return 2 * x

print(double(21))
"""


def run(folder, **settings):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | settings
    command = [sys.executable, str(folder / "script.py")]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.strip() == "42"
    return NOTICE in done.stderr


def test_only_the_first_run_compiles(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert [run(tmp_path), run(tmp_path)] == [True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the user's cache elsewhere")
@pytest.mark.parametrize("user_cache", [True, False])
def test_a_read_only_install_works(tmp_path, user_cache):
    (tmp_path / "script.py").write_text(SCRIPT)
    # A file in a folder's place stops even the superuser.
    (blocked := tmp_path / "__pycache__").touch()
    cache = str(tmp_path / "cache" if user_cache else blocked)
    assert [run(tmp_path, XDG_CACHE_HOME=cache) for _ in range(2)] == [True, not user_cache]


@pytest.mark.parametrize(
    "features",
    [["berkson"], ["exact covariate", "mixture"], ["two noisy inputs"], ["two outputs", "rho"]],
    ids=" + ".join,
)
def test_a_new_kind_of_problem_compiles_no_kernel_again(features):
    ev.Quadrature().fit(simulate(features, 60, 0).problem()).interval()
    again = [k.__name__ for k in KERNELS if len(k.signatures) > 1 and k.__name__[0] != "_"]
    assert not again


def test_a_fits_seconds_leave_out_compiling(monkeypatch):
    class Compiling(ev.Quadrature):
        def run(self, *arguments):
            compiled._preparing[:] += 1000.0
            return super().run(*arguments)

    # The clocks are told of a thousand seconds that did not pass, and must take them off.
    monkeypatch.setattr(compiled, "_preparing", np.zeros(2))
    assert Compiling().fit(simulate(["berkson"], 30, 0).problem()).seconds < 0


def test_exp_and_log_are_exact_to_rounding():
    x = np.concatenate([np.random.default_rng(0).uniform(-708, 709, 2000), [0, 1e-17, -1e-9]])
    np.testing.assert_allclose([elementary.exp(v) for v in x], np.exp(x), rtol=5e-16)
    y = np.concatenate([np.exp(x), 1 + np.geomspace(1e-15, 1, 50)])
    np.testing.assert_allclose([elementary.log(v) for v in y], np.log(y), rtol=5e-16)


def test_exp_and_log_at_the_ends_of_their_domains():
    special = [np.nan, np.inf, -np.inf, 0.0, -1e300]
    np.testing.assert_equal([elementary.exp(v) for v in special], [np.nan, np.inf, 0, 1, 0])
    expected = [np.nan, np.inf, np.nan, -np.inf, np.nan]
    np.testing.assert_equal([elementary.log(v) for v in special], expected)
