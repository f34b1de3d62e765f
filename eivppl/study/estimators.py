"""The methods that take part in a study: the built-in ones and a user's own."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from eivppl.errors import InputError
from eivppl.methods.base import Method
from eivppl.methods.registry import METHOD_NAMES, make_method
from eivppl.study.design import Assumptions
from eivppl.study.schema import Factors, Repeats, Section, choices, cross, label, under
from eivppl.study.usercode import is_reference, load, source_digest

type Budget = Annotated[int, Field(ge=1, le=10**15)]


class Estimator(Section):
    """A method, its settings, and the options of `Problem` that are its own.

    Attributes
    ----------
    method : str
        A built-in name or `module:Class`. By default, the name of this table.
    factors : dict
        Settings to cross, each combination becoming a method of its own.
    designs : list of str, optional
        The designs to run it on, if not all.
    repeats : int, optional
        An upper limit, for a slow method.
    """

    method: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    fit: Assumptions = Assumptions()
    factors: Factors = Field(default_factory=dict)
    designs: Annotated[list[str], Field(min_length=1)] | None = None
    repeats: Repeats | None = None

    def variants(self, name: str) -> Iterator[tuple[str, "Estimator"]]:
        """Yield the label and the estimator at each combination of the factors."""
        for levels in cross(self.factors):
            changes = {
                key if key.startswith("fit.") else f"settings.{key}": level
                for key, level in levels.items()
            }
            yield label(name, levels), self.changed({"method": self.method or name, **changes})

    def build(self, folder: Path, budget: int | None = None) -> Method:
        """Make the method, held to `budget` curve evaluations if it has `max_evaluations`."""
        with under("settings"):
            settings = {key: _setting(value, folder) for key, value in self.settings.items()}
        if not self._is_own():
            if self.method not in METHOD_NAMES:
                advice = choices(self.method, [*METHOD_NAMES, "module:Class"])
                raise InputError(f"there is no method {self.method!r:.60}. {advice}")
            method = make_method(self.method, **settings)
        else:
            method = _instance(self.method, settings, folder)
            if not hasattr(method, "fit"):
                method = make_method("sem", sampler=method)
        if budget is not None and takes_budget(method):
            return dataclasses.replace(method, max_evaluations=budget)  # type: ignore[call-arg]
        return method

    def code(self, folder: Path) -> dict[str, str]:
        """Return a hash of each of the user's classes that this method names."""
        references = [*([self.method] if self._is_own() else []), *_references(self.settings)]
        return {name: source_digest(_class(name, folder)) for name in references}

    def _is_own(self) -> bool:
        # "sem:metropolis" looks like module:Class too.
        return is_reference(self.method) and self.method.partition(":")[0] not in METHOD_NAMES


def takes_budget(method: Method) -> bool:
    """Return whether a method can be told when to stop."""
    return dataclasses.is_dataclass(method) and hasattr(method, "max_evaluations")


def _setting(value: Any, folder: Path) -> Any:
    """Make the object that `"module:Class"` or `{ class = "module:Class", ... }` names."""
    if is_reference(value):
        return _instance(value, {}, folder)
    if isinstance(value, dict) and "class" in value:
        settings = {key: _setting(item, folder) for key, item in value.items() if key != "class"}
        return _instance(value["class"], settings, folder)
    return value


def _references(settings: Mapping[str, Any]) -> Iterator[str]:
    for value in settings.values():
        if is_reference(value):
            yield value
        elif isinstance(value, dict) and "class" in value:
            yield from _references(value)


def _class(reference: Any, folder: Path) -> type:
    if not is_reference(reference):
        raise InputError(f"a class is named as module:Class, not {reference!r:.60}.")
    found = load(reference, folder)
    if not isinstance(found, type) or not (
        hasattr(found, "fit") or (hasattr(found, "init") and hasattr(found, "step"))
    ):
        raise InputError(
            f"{reference} is neither a method (a class with `fit`) nor a sampler (a class with "
            "`init` and `step`)."
        )
    return found


def _instance(reference: Any, settings: Mapping[str, Any], folder: Path) -> Any:
    kind = _class(reference, folder)
    try:
        return kind(**settings)
    except Exception as error:
        allowed = ", ".join(inspect.signature(kind).parameters) or "none"
        raise InputError(f"{reference} cannot be made: {error}. Its settings: {allowed}.") from None
