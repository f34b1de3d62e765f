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
from eivppl.inference.marginal.louis import Derivatives
from eivppl.inference.optimiser import Point
from eivppl.model.options import Mixture
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.mixture import Population
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.results.fit import Fit
from eivppl.results.saving.absent import AbsentCurve
from eivppl.results.saving.codec import FORMAT, VERSION, decode

DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load(path: str | PathLike[str], curve: Any = None) -> Fit:
    """Read a fit that `Fit.save` wrote. Neither the data file nor another fit is needed.

    Parameters
    ----------
    curve : function, optional
        The curve again, if it was a Python function. Without it the numbers still load, but
        nothing that evaluates the curve works. A function with other values is refused.
    """
    tree = _open(path)
    with _damage_explained(path):
        description = json.loads(tree.attrs["curve"])
        is_code = needs_function(description)
        rebuilt = AbsentCurve(description) if is_code else rebuild_curve(description)
    if curve is not None and is_code:
        rebuilt = rebuild_curve(description, curve)
    elif curve is not None and curve != description.get("text"):
        raise InputError(f"{path} holds its own curve, {rebuilt.label}; leave out curve=")
    with _damage_explained(path):
        return _rebuild(tree, rebuilt)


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
            if ours and version == VERSION:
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


def _rebuild(tree: xr.DataTree, curve: Curve) -> Fit:
    arrays, table = tree["arrays"].to_dataset(), tree["estimates"].to_dataset()
    record = {name: decode(part, arrays) for name, part in json.loads(tree.attrs["record"]).items()}
    data = table_from_object(record["columns"], record.get("units"))
    data.saved = True
    problem = Problem(curve, data, **record["options"])
    model, saved = _model(problem, record["model"]), record["fit"]
    if model.names != record["model"]["names"] or saved["coordinates"].shape != (model.size,):
        raise ValueError("its estimates do not match its model")
    if record["resolved"] is not None:
        problem.resolved = _resolved(model, **record["resolved"])
    ends = np.stack([table["lower"], table["upper"]], axis=-1).tolist()
    intervals = {
        level: dict(zip(model.names, map(tuple, pairs), strict=True))
        for level, pairs in zip(table["level"].values.tolist(), ends, strict=True)
    }
    fit = Fit(problem, model, resolved=problem.resolved, known_intervals=intervals, **saved)
    # What would take the curve to work out again.
    vars(fit)["restored"] = tree["restored"].to_dataset().drop_encoding()
    if record["chains"] is not None:
        vars(fit)["chains"] = record["chains"]
    return fit


def _model(problem: Problem, saved: dict[str, Any]) -> Model:
    """Apply to the stated model what the method chose: scatter, correlations and a population."""
    model, chosen = problem.model, saved["population"]
    channels = tuple(
        replace(channel, scatter=name)
        for channel, name in zip(model.outputs.channels, saved["scatter"], strict=True)
    )
    outputs = replace(model.outputs, channels=channels)
    if not saved["correlated"]:
        outputs = outputs.apart_from_inputs()
    population = model.population if chosen else Population()
    if chosen and chosen["known"] is None:
        if population.known or (population.centre, population.spread) != (
            chosen["centre"],
            chosen["spread"],
        ):
            mixture = Mixture(chosen["parts"], chosen["centre"], chosen["spread"])
            population = problem.with_options(population=mixture).model.population
        population = replace(population, parts=chosen["parts"], has_prior=chosen["has_prior"])
    inputs = tuple(c if c.level in saved["names"] else c.as_stated() for c in model.inputs)
    return replace(model, inputs=inputs, outputs=outputs, population=population)


def _resolved(model: Model, posterior: Any, point: Any, derivatives: Any, **rest: Any) -> Resolved:
    return Resolved(
        Posterior(model, **posterior),
        Point(derivatives=Derivatives(**derivatives), **point),
        **rest,
    )
