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
        layout, arguments = self.fit.model.layout, self._arguments(coordinates[:, None])
        slopes = self.curve.slopes(arguments, self._unused, tuple(range(len(arguments))))[1]
        by_name = dict(zip(self.curve.inputs, slopes[0, :, 0], strict=True))
        gradient = np.zeros(layout.size)
        gradient[layout.named] = [by_name.get(name, 0.0) for name in layout.names]
        gradient[layout.named] *= self.sign * layout.gains(coordinates)
        return gradient


def _bind(fit: Estimate, given: Any) -> tuple[str, Quantity]:
    known = {name: fit.estimates[name] for name in fit.reported}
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
    uncertainty, layout = quantity.fit.uncertainty, quantity.fit.model.layout
    free = [name for name in quantity.curve.inputs if name in layout.names]
    if len(free) != 1:
        return uncertainty.highest(quantity, level)
    # A function of one estimate maps that estimate's interval.
    (name,), centre = free, uncertainty.coordinates
    corners, ends = np.tile(centre, (2, 1)), quantity.fit.interval(level)[name]
    corners[:, layout.index[name]] = [layout.coordinate(name, end or 1e-300) for end in ends]
    return max(highest_between(quantity.value, centre, end) for end in corners.clip(-1e150, 1e150))


@engine_conditions()
def derive(fit: Estimate, given: Any, level: float) -> xr.Dataset:
    level, several = check_level(level), isinstance(given, Mapping | list | tuple)
    if several and not given:
        raise InputError("derive needs at least one quantity")
    each = given.values() if isinstance(given, Mapping) else given if several else [given]
    labels, quantities = zip(*(_bind(fit, one) for one in each), strict=True)
    labels = tuple(map(str, given)) if isinstance(given, Mapping) else labels
    uncertainty = fit.uncertainty
    estimates = np.array([[q.value(uncertainty.coordinates[:, None])[0] for q in quantities]])
    for label, estimate in zip(labels, estimates[0], strict=True):
        if not np.isfinite(estimate):
            raise InputError(f"{label} is undefined at the estimates")
    notes = []
    if isinstance(uncertainty, Draws):
        draws = np.array([[q.value(uncertainty.sample) for q in quantities]])
        defined = np.isfinite(draws[0]).all(axis=0)
        if not defined.all():
            notes.append(f"Left out as undefined: {np.sum(~defined):,} of {len(defined):,} draws.")
        band = Band.of_draws(draws[..., defined], level)
    else:
        gradients = np.array([q.gradient(uncertainty.coordinates) for q in quantities])
        shared = (gradients @ uncertainty.root).T[None]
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
