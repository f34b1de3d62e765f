import contextlib
import copy
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eivppl import InputError
from eivppl.study.planning import read_study

STUDIES = Path(__file__).parents[2] / "studies"
TEXT = """
seed = 1
repeats = 5
reference = "odr"
[designs.decay]
curve = "y ~ a*exp(-b*x)"
truth = { a = 2, b = 3 }
n = 10
population.x = { law = "uniform", low = 0, high = 1 }
sx = 0.05
sy = 0.1
censor.y = { below = 0.1 }
fit = { sy = "unknown", priors = { a = "Normal(0, 5)" }, bounds = { b = [0, inf] } }
[factors]
truth.a = [1, 2]
[methods.odr]
[methods.sem]
factors.draws = [1, 5]
settings.chains = 2
repeats = 2
[[claims]]
text = "Honest."
measure = "coverage"
at_least = 0.9
methods = ["sem"]
"""


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_specs_are_valid(path):
    assert read_study(path).cells


def test_factors_are_crossed_and_a_slow_method_keeps_its_limit():
    cells = read_study(tomllib.loads(TEXT), repeats=7).cells
    assert [(cell.scenario, cell.method, cell.repeats) for cell in cells] == [
        (f"decay, truth.a={a}", method, repeats)
        for a in (1, 2)
        for method, repeats in [("odr", 7), ("sem, draws=1", 2), ("sem, draws=5", 2)]
    ]
    assert len({cell.fingerprint for cell in cells}) == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 1", "", "seed: this key is required"),
        ("seed = 1", "seed = 1\nkind = 'sbc'", "kind: .*Allowed: performance, calibration"),
        ("repeats = 5", "repeats = '5'", "repeats: should be a valid integer; got '5'"),
        ("repeats = 5", "repeats = 0", "repeats: should be greater than or equal to 1"),
        ("repeats = 5", "repeats = 1_000_000", "limit is 5,000,000"),
        ("n = 10", "n = 10_000_000", r"designs.decay.n: .*1000000"),
        ("sx =", "sxx =", "designs.decay.sxx: unknown key. Allowed: curve, .*Did you mean 'sx'"),
        ("sx = 0.05", "sx = -1", "designs.decay.*sx.*negative"),
        ("sy = 0.1\n", "", "needs the true sy"),
        ('"uniform"', '"unifrom"', "designs.decay.population.x: .*Did you mean 'uniform'"),
        ("low = 0,", "low = 2,", "population.x: low .* below high"),
        ("low = 0,", "lo = 0,", "population.x.lo: unknown key"),
        (", b = 3", "", "truth.b: give it a value"),
        ("b = 3", "b = 3, c = 1", "truth.c: there is no such parameter. Allowed: a, b"),
        ("b = 3", "b = nan", "truth.b: should be a finite number"),
        ("exp(-b*x)", "log(-b*x)", "undefined at some of the true inputs"),
        ("censor.y", "censor.z", "censor.z: .*Allowed: x, y"),
        ("{ sy =", "{ population = 'flatt', sy =", "population must be one of auto"),
        ("truth.a = [1, 2]", "rows = [1, 2]", "factors.*rows: unknown key"),
        ("truth.a = [1, 2]", "n = 5", "factors.n: should be a valid list"),
        ("[1, 2]", "[1, 1]", "comes twice"),
        ("truth.a = [1, 2]", f"n = {[*range(9, 99)]}\nsx = {[*range(90)]}", "limit is 2,000"),
        ("[methods.odr]", "[methods.ord]", "methods.ord: .*Allowed: auto, .*Did you mean 'odr'"),
        ("[methods.odr]", "[methods.odr]\ndesigns = ['d']", "methods.odr: designs: .*decay"),
        ("[methods.odr]", "[methods.odr]\nmethod = 'sem:gibbs'", "Allowed: .*sem:one-step"),
        ("[methods.odr]", "[methods.odr]\nmethod = 'absent:A'", "Cannot import absent:A"),
        ("[methods.odr]", "[methods.odr]\nmethod = 'math:sqrt'", "neither a method"),
        ("settings.chains", "settings.chain", "methods.sem: .*'chain'.*chains"),
        ("chains = 2", "chains = -2", "methods.sem: chains must be"),
        ('reference = "odr"', 'reference = "nuts"', "reference: .*Allowed: odr"),
        ('"coverage"', '"cover"', "claims.0: .*Did you mean 'coverage'"),
        ('["sem"]', '["se"]', "claims.0.methods: "),
        ("n = 10", "n = ", r"not valid TOML.*line 8"),
        ("n = 10", "n = " + "[" * 5000, "not valid TOML"),
        ("n = 10", "n = 10 #" + "x" * 1_000_000, "too large"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, old, new, message):
    assert old in TEXT
    path = tmp_path / "spec.toml"
    path.write_text(TEXT.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_study(path)


def test_a_spec_saved_on_windows_is_the_same_study(tmp_path):
    path = tmp_path / "spec.toml"
    path.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert read_study(path).cells == read_study(tomllib.loads(TEXT)).cells
    path.write_text(TEXT, encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_study(path)


def test_spelling_and_order_do_not_change_a_study():
    respelt = TEXT.replace("{ a = 2, b = 3 }", "{ b = 3.0, a = 2 }") + "# a comment"
    assert read_study(tomllib.loads(respelt)).cells == read_study(tomllib.loads(TEXT)).cells


def _places(table, path=()):
    for key, value in enumerate(table) if isinstance(table, list) else table.items():
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from _places(value, (*path, key))


_OPTIONAL = ["data", "y", "parameters", "rho", "response", "replicates", "group", "covariance"]
_OPTIONAL += ["sheet", "limit", "scatter", "missing", "predict", "derived", "factors"]
PLACES = [*_places(tomllib.loads(TEXT)), *(("designs", "decay", key) for key in _OPTIONAL)]
WORDS = st.sampled_from(["x", "y", "a", "unknown", "flat", "binary", "Relative(0.1)", "a:b", ""])
VALUES = st.recursive(
    st.booleans() | st.integers(-3, 40) | st.floats() | WORDS | st.text(max_size=8) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_under_any_key_is_taken_or_refused(place, value):
    tables = table = copy.deepcopy(tomllib.loads(TEXT))
    for key in place[:-1]:
        table = table[key]
    table[place[-1]] = value
    with contextlib.suppress(InputError):
        read_study(tables)


@settings(max_examples=150)
@given(st.data())
def test_damaged_text_is_taken_or_refused(tmp_path_factory, data):
    tokens = re.split(r"(\W)", TEXT)
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(tokens))
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text("".join(tokens))
    with contextlib.suppress(InputError):
        read_study(path)
