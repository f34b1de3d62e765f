"""Imports point downward, and only the reference imports PyMC."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "eivppl"
LAYERS = [
    {"errors", "wording"},
    {"arguments", "numerics", "files"},
    {"model"},
    {"marginal"},
    {"resolve"},
    {"samplers", "results"},
    {"methods", "ridge"},
    {"study", "sklearn"},
    {"report"},
    {"cli", "__main__", "__init__"},
]
# A result shows itself by asking the report layer, at the moment that it is shown.
DISPLAYS = ("to_html", "__repr__")
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports():
    """Yield each file, each module that it imports, and the function that does so."""
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text())
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        owners = {inner: node.name for node in functions for inner in ast.walk(node)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
                yield path.relative_to(PACKAGE), module.split("."), owners.get(node)


def test_imports_point_downward():
    upward = [
        (str(path), ".".join(module))
        for path, module, function in imports()
        if module[0] == "eivppl" and len(module) > 1 and function not in DISPLAYS
        if HEIGHTS[module[1]] > HEIGHTS[path.parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_only_the_reference_imports_pymc():
    users = {
        path.parent for path, module, _ in imports() if module[0] in ("pymc", "pytensor", "nutpie")
    }
    assert users == {Path("methods/reference")}
