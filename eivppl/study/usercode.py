"""A user's own classes and functions: importing them, and noticing when they change."""

import ast
import hashlib
import importlib.util
import inspect
import pkgutil
import re
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from eivppl.errors import InputError
from eivppl.model.laws.base import NoiseLaw

_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1]))


def is_reference(value: Any) -> bool:
    """Return whether a value has the form `module:name`."""
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def load(reference: str, folder: Path) -> Any:
    """Import `module:name`, looking beside the spec and in the working folder too."""
    if reference.startswith("__main__:"):
        raise InputError(f"Workers cannot import {reference}. Move it to a module of its own.")
    for place in (str(folder), str(Path.cwd())):
        if place not in sys.path:
            sys.path.append(place)
    if reference.partition(":")[0] not in sys.modules:
        importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise InputError(
            f"Cannot import {reference} ({type(error).__name__}: {error}). "
            "The module must be installed, beside the spec or in the working folder."
        ) from None


def read_response(given: Any, folder: Path) -> Any:
    """Make the noise law that `"module:Class"` or `{ class = "module:Class", ... }` names.

    Any other response is returned as it is.
    """
    settings = dict(given) if isinstance(given, dict) else {"class": given}
    if not is_reference(reference := settings.pop("class", None)):
        return given
    kind = load(reference, folder)
    if not (isinstance(kind, type) and issubclass(kind, NoiseLaw)):
        raise InputError(f"response: {reference} is not a subclass of eivppl.NoiseLaw.")
    try:
        return kind(**settings)
    except Exception as error:
        raise InputError(f"response: {reference} cannot be made: {error}.") from None


@cache
def source_digest(defined: Any) -> str:
    """Return a hash of the code that a class or function depends on.

    That is its module, less comments and the definitions that it never names, and the user's
    other modules that this one imports. It is cached because an edit to a file does not change
    a class that is already loaded.
    """
    module = inspect.getmodule(defined)
    if module is None or not (path := _source_file(module)):
        return ""
    statements = _needed(ast.parse(path.read_bytes()).body, defined.__name__)
    for helper in sorted(_own_imports(module, {path}) - {path}):
        statements += ast.parse(helper.read_bytes()).body
    code = "\n".join(map(ast.unparse, statements))
    return hashlib.sha256(code.encode()).hexdigest()[:24]


def object_digest(value: Any) -> str:
    """Return a name and a hash for a Python object that stands in a spec."""
    named = value if inspect.isfunction(value) else type(value)
    # An importable function is pickled as its name alone, so its source is hashed too.
    source = source_digest(value) if inspect.isfunction(value) else ""
    content = hashlib.sha256(cloudpickle.dumps(value) + source.encode()).hexdigest()[:24]
    return f"{named.__name__} {content}"


def _source_file(module: ModuleType | None) -> Path | None:
    name = getattr(module, "__file__", None) or ""
    return Path(name) if name.endswith(".py") and Path(name).is_file() else None


def _needed(body: list[ast.stmt], name: str) -> list[ast.stmt]:
    """Drop the classes and functions that nothing leads to, so that adding one changes nothing."""
    unused = {s: s.name for s in body if isinstance(s, ast.ClassDef | ast.FunctionDef)}
    names, fresh = {name}, [s for s in body if s not in unused]
    while True:
        names |= {node.id for s in fresh for node in ast.walk(s) if isinstance(node, ast.Name)}
        fresh = [s for s, defined in unused.items() if defined in names]
        if not fresh:
            return [s for s in body if s not in unused]
        unused = {s: defined for s, defined in unused.items() if s not in fresh}


def _own_imports(module: ModuleType, found: set[Path]) -> set[Path]:
    """Add the files of the user's modules that this one draws on, directly or not."""
    path = _source_file(module)
    if path is None or str(path).startswith(_LIBRARIES):
        return found
    for node in ast.parse(path.read_bytes()).body:
        for name in _imported_names(node, module.__package__ or ""):
            other = sys.modules.get(name)
            file = _source_file(other)
            if other and file and file not in found and not str(file).startswith(_LIBRARIES):
                found.add(file)
                _own_imports(other, found)
    return found


def _imported_names(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        return [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return []
