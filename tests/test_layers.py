"""Imports point downward and form no cycle, and only the reference imports PyMC."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "eivppl"
LAYERS = [
    {"errors", "wording"},
    {"arguments", "numerics", "files"},
    {"data"},
    {"curves"},
    {"model"},
    {"inference"},
    {"results"},
    {"sem", "reference", "ridge"},
    {"methods"},
    {"api"},
    {"comparison", "sklearn"},
    {"study"},
    {"report"},
    {"cli", "__main__", "__init__"},
]
# A result shows itself by asking the report layer, at the moment that it is shown.
DISPLAYS = ("to_html", "__repr__")
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports():
    """Yield each module with each that it imports, also for types alone or inside a function."""
    for name, path in MODULES.items():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        showing = {inner for node in functions if node.name in DISPLAYS for inner in ast.walk(node)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not (
                node in showing and node.module.startswith("eivppl.report")
            ):
                for member in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name, member if member in MODULES else node.module


def height(module):
    return HEIGHTS[[*module.split("."), "__init__"][1]]


def test_imports_point_downward():
    own = [(user, used) for user, used in imports() if used in MODULES and used != "eivppl"]
    assert [(user, used) for user, used in own if height(used) > height(user)] == []


def test_there_is_no_import_cycle():
    graph = {name: set() for name in MODULES}
    for user, used in imports():
        graph[user] |= {used} & MODULES.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_the_reference_imports_pymc():
    users = {
        user for user, used in imports() if used.split(".")[0] in ("pymc", "pytensor", "nutpie")
    }
    assert {user.split(".")[1] for user in users} == {"reference"}
