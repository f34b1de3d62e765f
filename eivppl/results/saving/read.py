"""Reading a fit back, without fitting again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from eivppl.curves.base import Curve
from eivppl.curves.saving import needs_function, rebuild_curve
from eivppl.data.objects import table_from_object
from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.marginal.posterior import Point
from eivppl.inference.mode import Mode
from eivppl.model.choices import Choices
from eivppl.model.louis import Derivatives
from eivppl.model.options import Mixture
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.valley import Valley
from eivppl.model.population.mixture import Population
from eivppl.model.problem import Problem, Shared
from eivppl.model.rows import Model
from eivppl.results.fit import Fit
from eivppl.results.saving import format_1
from eivppl.results.saving.absent import AbsentCurve, AbsentLaw
from eivppl.results.saving.codec import FORMAT, VERSION, decode
from eivppl.results.saving.write import (
    DERIVATIVE_FIELDS,
    FIT_FIELDS,
    MODES,
    POINT_FIELDS,
    RESOLVED_FIELDS,
)

DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load(path: str | PathLike[str], curve: Any = None, response: Any = None) -> Fit:
    """Read a fit that `Fit.save` wrote. Neither the data file nor another fit is needed.

    Parameters
    ----------
    curve : function, optional
        The curve again, if it was a Python function. Without it the numbers still load, but
        nothing that evaluates the curve works. A function with other values is refused.
    response : NoiseLaw, optional
        The noise law again, if it was your own, on the same terms.
    """
    tree = _open(path)
    with _damage_explained(path):
        description = json.loads(tree.attrs["curve"])
        is_code = needs_function(description)
        rebuilt = AbsentCurve(description) if is_code else rebuild_curve(description)
        arrays = tree["arrays"].to_dataset()
        record = {key: decode(v, arrays) for key, v in json.loads(tree.attrs["record"]).items()}
        law = record["options"]["response"]
        law = AbsentLaw(law) if isinstance(law, dict) else law
    if curve is not None and is_code:
        rebuilt = rebuild_curve(description, curve)
    elif curve is not None and curve != description.get("text"):
        raise InputError(f"{path} holds its own curve, {rebuilt.label}; leave out curve=")
    if response is not None and isinstance(law, AbsentLaw):
        law = law.replaced_by(response)
    elif response not in (None, law):
        raise InputError(f"{path} holds its own response, {law!r}; leave out response=")
    record["options"]["response"] = law
    with _damage_explained(path):
        return _rebuild(tree, record, rebuilt)


@contextmanager
def _damage_explained(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is damaged ({cause}). Save the fit again.") from error


def _open(path: str | PathLike[str]) -> xr.DataTree:
    if not isinstance(path, str | PathLike):
        raise InputError(f"load takes the path of a saved fit, not {type(path).__name__}")
    foreign = f"{path} is not a fit that fit.save wrote, or it is damaged."
    try:
        file = user_path(path).open("rb")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    try:
        with file, xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
            ours, version = tree.attrs.get("format") == FORMAT, tree.attrs.get("format_version", 0)
            if ours and version in range(1, VERSION + 1):
                return tree.load()
            newer = ours and version > VERSION
    except DAMAGE as error:
        raise InputError(foreign) from error
    if newer:
        raise InputError(
            f"{path} has format version {version}, and this eivppl reads up to {VERSION}. "
            "Upgrade eivppl."
        )
    raise InputError(foreign)


def _rebuild(tree: xr.DataTree, record: dict[str, Any], curve: Curve) -> Fit:
    data = table_from_object(record["columns"], record.get("units"))
    data.saved = True
    problem = Problem(curve, data, **record["options"])
    if tree.attrs["format_version"] == 1:
        record = format_1.upgrade(record, problem)
    choices = record["resolved"] and record["resolved"]["choices"]
    model, saved = _model(problem, record["model"], choices), record["fit"]
    if model.names != record["model"]["names"] or saved["coordinates"].shape != (model.size,):
        raise ValueError("its estimates do not match its model")
    if record["resolved"] is not None:
        problem.shared |= _shared(problem, model, record)
    table = tree["estimates"].to_dataset()
    ends = np.stack([table["lower"], table["upper"]], axis=-1).tolist()
    intervals = {
        level: dict(zip(table["parameter"].values.tolist(), map(tuple, pairs), strict=True))
        for level, pairs in zip(table["level"].values.tolist(), ends, strict=True)
    }
    details = {name: saved[name] for name in FIT_FIELDS}
    fit = Fit(problem, model, resolved=problem.known("resolved"), **details)
    restored = tree["restored"].to_dataset().drop_encoding()
    if tree.attrs["format_version"] == 1:
        restored["wild"] = xr.zeros_like(restored["residual"], dtype=bool)
    fit.known.update(intervals=intervals, restored=restored)
    if record["chains"] is not None:
        fit.known["chains"] = record["chains"]
    return fit


def _model(problem: Problem, saved: dict[str, Any], choices: Choices | None) -> Model:
    """Apply to the stated model what the method chose: scatter, correlations and a population."""
    statement, chosen = problem.statement, saved["population"]
    if chosen and chosen["known"] is None:
        count = len(problem.curve.inputs)
        mixture = Mixture(chosen["parts"], chosen["centre"][:count], chosen["spread"][:count])
        statement = replace(statement, population=mixture)
    model = statement.model(choices or Choices())
    scattered = zip(problem.curve.outputs, saved["scatter"], strict=True)
    outputs = model.with_scatter(output for output, name in scattered if name).outputs
    if not saved["correlated"]:
        outputs = outputs.apart_from_inputs()
    population = model.population if chosen else Population()
    if chosen and chosen["known"] is None:
        population = replace(population, components=chosen["parts"], has_prior=chosen["has_prior"])
    inputs = tuple(c if c.level in saved["names"] else c.as_stated() for c in model.inputs)
    return replace(model, inputs=inputs, outputs=outputs, population=population)


def _shared(problem: Problem, model: Model, record: dict[str, Any]) -> dict[str, Shared]:
    """Return the problem's posterior and those of its modes that had been found."""
    resolved = record["resolved"]

    def posterior(saved: dict[str, Any], model: Model) -> Posterior:
        valley = Valley(model, saved["theta"], saved["basis"])
        return Posterior(model, resolved["priors"], problem.constraints.bounds, valley)

    details = {name: resolved[name] for name in RESOLVED_FIELDS}
    shared = {"resolved": Shared(Resolved(posterior(resolved, model), **details))}
    without = model.with_scatter(set(model.scattered) - set(resolved["unshown"]))
    for key, own in zip(MODES, (model, without), strict=True):
        if mode := record.get(key):
            derivatives = Derivatives(**{name: mode[name] for name in DERIVATIVE_FIELDS})
            point = Point(derivatives=derivatives, **{name: mode[name] for name in POINT_FIELDS})
            rest = mode["effort"], mode["exact"], mode["unidentified"]
            shared[key] = Shared(Mode(posterior(mode, own), point, *rest))
    return shared
