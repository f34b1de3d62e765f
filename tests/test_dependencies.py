"""pyproject.toml declares every package that is imported, and none that is not used."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROVIDERS = packages_distributions()
# xarray imports these for us, to read and write netCDF.
INDIRECT = {"h5netcdf", "h5py"}


def names(requirements):
    return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", text)[0]).lower() for text in requirements}


REQUIRED = names(SETTINGS["project"]["dependencies"])
OPTIONAL = set().union(*map(names, SETTINGS["project"]["optional-dependencies"].values()))
DEVELOPMENT = names(SETTINGS["dependency-groups"]["dev"])


def modules_named(node):
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, level=0):
            return [module]
        case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=module)]):
            return [module]
    return []


def imported(*folders):
    """Return the distributions that provide what the code in these folders imports."""
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    modules = {module.partition(".")[0] for node in nodes for module in modules_named(node)}
    scripts = {path.stem for path in paths if not path.is_relative_to(ROOT / "eivppl")}
    modules -= {*sys.stdlib_module_names, "eivppl", *folders, *scripts}
    return names(PROVIDERS.get(module, [module])[0] for module in modules)


def test_the_package_declares_what_it_imports():
    assert imported("eivppl") - REQUIRED - OPTIONAL == set()


def test_the_package_uses_what_it_declares():
    assert (REQUIRED | OPTIONAL) - imported("eivppl") - INDIRECT == set()


def test_tests_and_scripts_declare_what_they_import():
    assert imported("tests", "benchmarks", "studies", "reports") - REQUIRED - DEVELOPMENT == set()
