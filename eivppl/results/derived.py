"""Functions of a fit's estimates, with intervals that do not assume that they are linear."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from eivppl.curves.base import Curve
from eivppl.curves.formula import Formula
from eivppl.curves.function import Function
from eivppl.curves.parser import parse
from eivppl.curves.signature import Call, argument_names, function_name
from eivppl.errors import InputError
from eivppl.inference.extremes import highest_between
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import COLUMNS, Band
from eivppl.results.uncertainty import Draws, check_level


@dataclass(frozen=True)
class Quantity:
    """A function of the coordinates, held as a curve whose inputs are the estimates it names."""

    fit: Estimate
    curve: Curve
    sign: float = 1.0

    @property
    def _unused(self) -> Array:
        return np.zeros(len(self.curve.parameters))

    def _arguments(self, coordinates: Array) -> list[Array]:
        values = self.fit.problem.fixed | self.fit.model.layout.natural(coordinates)
        return [np.zeros(coordinates.shape[1:]) + values[name] for name in self.curve.inputs]

    def value(self, coordinates: Array) -> Array:
        """Return the quantity at coordinates of shape (size, count), with any bounds applied."""
        bounds = self.fit.problem.constraints.bounds
        arguments = [
            values.clip(*bounds[name]) if name in bounds else values
            for name, values in zip(self.curve.inputs, self._arguments(coordinates), strict=True)
        ]
        return np.asarray(self.sign * self.curve.value(arguments, self._unused)[0])

    def gradient(self, coordinates: Array) -> Array:
        model, arguments = self.fit.model, self._arguments(coordinates[:, None])
        slopes = self.curve.slopes(arguments, self._unused, tuple(range(len(arguments))))[1][
            0, :, 0
        ]
        gradient, index = np.zeros(model.size), model.layout.index
        for name, slope in zip(self.curve.inputs, slopes, strict=True):
            if name in index:
                gradient[index[name]] = slope
        gradient[model.layout.named] *= model.layout.gains(coordinates)
        return self.sign * gradient


def _bind(fit: Estimate, given: Any) -> tuple[str, Quantity]:
    known = {name: fit.estimates[name] for name in (*fit.model.meaningful, *fit.model.levels)}
    known = (fit.problem.fixed if fit.model.meaningful else {}) | known
    choices = f"this fit has {', '.join(known) or 'only weights, so use predict'}"
    curve: Curve
    if isinstance(given, str):
        equation, *others = parse(given)
        if others:
            raise InputError("write one quantity in each text, and pass a list of the texts")
        label, names = equation.output or given.strip(), [n for n in equation.names if n in known]
        # Formula names what is unknown, and suggests what was meant.
        Formula(given, list(known), [], ["value"])
        curve = Formula(given, names, [], ["value"])
    elif callable(given):
        label, names = function_name(given), argument_names(given, known, [])
        for name in set(names) - set(known):
            raise InputError(f"the argument {name!r} of {label} is not an estimate; {choices}")
        if names:
            steps = np.array([0.0, 0.3, -0.2, 0.1, -0.4])
            sample = [known[name] + fit.stderr.get(name, 0.0) * steps for name in names]
            call = Call.of(given, names)
            # A Function must have a parameter, which this one ignores.
            curve = Function(lambda *args: call(args), names, ["_"], ["value"], np.array(sample))
            curve = curve.lenient()
    else:
        raise InputError(f'derive takes text such as "log(2)/b" or a function, not {given!r}')
    if not names:
        raise InputError(f"{label} uses none of the estimates; {choices}")
    return label, Quantity(fit, curve)


def _end(quantity: Quantity, level: float) -> float:
    """Return the most that the quantity can be, within the confidence region for one number."""
    fit, model = quantity.fit, quantity.fit.model
    free = [name for name in quantity.curve.inputs if name in model.names]
    if len(free) == 1:
        index, ends = model.layout.index[free[0]], np.array(fit.interval(level)[free[0]])
        corners = np.tile(fit.coordinates, (2, 1))
        corners[:, index] = [model.layout.coordinate(free[0], end or 1e-300) for end in ends]
        corners = corners.clip(-1e150, 1e150)
        return max(highest_between(quantity.value, fit.coordinates, end) for end in corners)
    return fit.uncertainty.highest(quantity, level)


@engine_conditions()
def derive(fit: Estimate, given: Any, level: float) -> xr.Dataset:
    level, several = check_level(level), isinstance(given, Mapping | list | tuple)
    if several and not given:
        raise InputError("derive needs at least one quantity")
    each = given.values() if isinstance(given, Mapping) else given if several else [given]
    labels, quantities = zip(*(_bind(fit, one) for one in each), strict=True)
    labels = tuple(map(str, given)) if isinstance(given, Mapping) else labels
    estimates = np.array([[q.value(fit.coordinates[:, None])[0] for q in quantities]])
    for label, estimate in zip(labels, estimates[0], strict=True):
        if not np.isfinite(estimate):
            raise InputError(f"{label} is undefined at the estimates")
    notes = []
    if isinstance(fit.uncertainty, Draws):
        draws = np.array([[q.value(fit.uncertainty.flat) for q in quantities]])
        defined = np.isfinite(draws[0]).all(axis=0)
        if not defined.all():
            notes.append(f"Left out as undefined: {np.sum(~defined):,} of {len(defined):,} draws.")
        band = Band.of_draws(draws[..., defined], level)
    else:
        shared = np.array([q.gradient(fit.coordinates) @ fit.root for q in quantities]).T[None]
        lower = [-_end(Quantity(fit, q.curve, -1.0), level) for q in quantities]
        ends = np.array([[lower], [[_end(q, level) for q in quantities]]])
        band = Band(estimates, np.linalg.norm(shared, axis=1), ends[0], ends[1], shared)
        notes += [
            f"The data allow a pole or an edge of {label}, so its interval has no end there."
            for label, bounded in zip(labels, np.isfinite(ends).all(axis=(0, 1)), strict=True)
            if not bounded
        ]
    dataset = xr.Dataset(
        {name: ("quantity", getattr(band, name)[0]) for name in COLUMNS},
        coords={"quantity": list(labels)},
        attrs={"level": level, "notes": notes},
    )
    if not several:
        return dataset.isel(quantity=0)
    dataset["covariance"] = ("quantity", "quantity_"), band.covariance()[:, 0, :, 0]
    return dataset.assign_coords(quantity_=list(labels))
