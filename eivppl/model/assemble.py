"""Putting a model together from a problem's options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import Any

import numpy as np

from eivppl.arguments import check_names
from eivppl.curves.base import Curve
from eivppl.data import as_numbers
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.laws.base import Law, NoiseLaw
from eivppl.model.laws.continuous import NORMAL, StudentT
from eivppl.model.laws.discrete import BinomialLaw, PoissonLaw
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.outputs import OutputNoise
from eivppl.model.noise.readings import Reading, Units
from eivppl.model.noise.replicates import check_replicates
from eivppl.model.options import FixedPopulation, Mixture
from eivppl.model.parameters.priors import Prior
from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array, Values, finite_or, median, standard_deviation
from eivppl.numerics.gaussian import cholesky

RESPONSES = {
    "normal": NORMAL,
    "student-t": StudentT(),
    "binary": BinomialLaw(),
    "count": PoissonLaw(),
}
POPULATIONS = {"auto": Mixture(), "mixture": Mixture(), "normal": Mixture(1), "flat": None}
# The largest sd that an input's row is integrated with, in ranges of that input.
WIDEST = 1e4


def input_noise(curve: Curve, sx: Any, replicated: Sequence[str]) -> dict[str, Any]:
    """Return the user's description of the noise on each input."""
    if not isinstance(sx, Mapping) and len(curve.inputs) == 1:
        return {curve.inputs[0]: sx}
    given = check_names(sx if isinstance(sx, Mapping) else None, curve.inputs, "sx", "input")
    unnamed = [name for name in curve.inputs if name not in given and name not in replicated]
    if unnamed or not isinstance(sx, Mapping | None):
        example = ", ".join(f'"{name}": ...' for name in curve.inputs)
        raise InputError(
            f"the curve's inputs are the columns {', '.join(curve.inputs)}, so sx must name each: "
            f"sx={{{example}}} (or --sx NAME=S for each), with 0 for an exact one. If one of them "
            "is meant as a parameter, say so with parameters=."
        )
    return {name: given.get(name) for name in curve.inputs}


def output_family(response: Any, sy: Any) -> Law:
    family = RESPONSES.get(response) if isinstance(response, str) else response
    if not isinstance(family, Law):
        raise InputError(
            f"response must be one of {', '.join(RESPONSES)}, StudentT(nu) or an instance of your "
            f"own NoiseLaw, not {response!r}"
        )
    if family.discrete and sy is not None:
        raise InputError(f"a {family.name} response has no sy; leave it out")
    return family


def check_outcomes(sources: Sources, reading: Reading, family: Law) -> None:
    impossible, fault = family.impossible(finite_or(reading.values, 0.0))
    sources.refuse(impossible, f"{reading.name} {fault}")
    if family.discrete and reading.side is not None:
        raise InputError(f"a {family.name} response cannot have limits")


def read_scatter(given: Any, outputs: Sequence[Channel]) -> dict[str, bool | None]:
    """Say of each output that could have intrinsic scatter whether it has. None allows for it."""
    names = [channel.name for channel in outputs]
    stated = check_names(given, names, "scatter", "output") if isinstance(given, Mapping) else None
    for value in [given] if stated is None else stated.values():
        if not isinstance(value, bool | np.bool_ | None):
            raise InputError(f"scatter must be True, False or None, not {value!r}")
    able = [channel.name for channel in outputs if channel.admits_scatter]
    if (
        (given and not able)
        if stated is None
        else any(stated[n] for n in stated.keys() - set(able))
    ):
        raise InputError(
            "scatter=True adds to a stated sy. An estimated sy already includes any scatter, "
            "and a binary response has none."
        )
    chosen = {name: given if stated is None else stated.get(name) for name in able}
    return {name: value if value is None else bool(value) for name, value in chosen.items()}


def check_input_formulas(
    inputs: Sequence[Channel], outputs: Sequence[Channel], priors: Mapping[str, Prior]
) -> None:
    """Refuse unknown noise on both sides, unless something ties the input's down."""
    unknown = [channel for channel in outputs if channel.estimated and not channel.pooled_level]
    tied = {*priors, *(name for channel in outputs for name in channel.levels)}
    for channel in inputs:
        guessed = channel.formula and channel.estimated and not channel.pooled_level
        if guessed and len(unknown) == len(outputs) and tied.isdisjoint(channel.levels):
            raise InputError(
                f"the noise on {channel.name} is never guessed, and the residuals cannot tell it "
                f"from that on {unknown[0].name}. Give one of them, a prior for "
                f'{channel.levels[0]}, replicates, or their ratio: sx=Sd("s"), sy=Sd("2*s").'
            )


def find_units(
    sources: Sources, inputs: Sequence[Reading], outputs: Sequence[Reading], group: Any
) -> Units:
    """Choose the rows that can be used: those with every input and at least one output."""
    if group is None:
        unit = np.arange(sources.rows)
    else:
        labels = sources.text(group, "group")
        blank = ~np.any([reading.seen for reading in (*inputs, *outputs)], axis=0)
        sources.refuse((labels == "") & ~blank, "the group is missing")
        _, first, unit = np.unique(labels, return_index=True, return_inverse=True)
        unit = first[unit]

    def in_unit(reading: Reading) -> Array:
        if group is None:
            return reading.seen
        return np.bincount(unit, reading.seen, sources.rows)[unit] > 0

    usable = reduce(and_, map(in_unit, inputs), reduce(or_, map(in_unit, outputs)))
    for reading in (*inputs, *outputs):
        if reading.side is not None:
            sources.refuse(
                (reading.side != 0) & ~(usable & reading.seen),
                f"{reading.name} is a limit, but a value or an sd in its row is missing",
                f"A limit is never dropped: put its threshold in {reading.name}, and fill the row.",
            )
    rows = np.flatnonzero(usable)
    if not len(rows):
        empty = [reading.name for reading in (*inputs, *outputs) if not reading.seen.any()]
        cause = f": {empty[0]}, or its sd, is missing in every row" if empty else ""
        raise InputError(f"no row has all of the inputs and an output{cause}")
    units = Units.of_rows(rows)
    if group is not None:
        first, unit = np.unique(unit[rows], return_inverse=True)
        units = Units(rows, unit, first)
    if not sources.table.saved:
        check_replicates(inputs, outputs, units)
    return units


def standardised_input(channel: Channel, prior: Prior | None) -> tuple[Channel, Values]:
    """Return a noisy input's channel in units of z, and the size of that unit in each row."""
    if channel.level is not None:
        level = channel.pooled_level or (prior and prior.typical)
        if not level and np.any(channel.replicates > 1):
            raise InputError(
                f"the replicates of {channel.name} are identical in every row, so they do not show "
                "its noise. Give its sd as sx (0 if it is exact)."
            )
        if not level or level < 0:
            raise InputError(
                f"the noise on {channel.name} is never guessed. Give its sd as sx (0 if it is "
                "exact), replicate measurements of it, or a prior such as GammaPrecision(0.05)."
            )
        return _in_offsets(replace(channel, sd=1 / level), channel.sd * level)
    if channel.upper_sd is None:
        scale = channel.sd
        if np.ndim(scale):
            # Beyond this a row's density is level over all that matters, and only its height falls.
            extent = np.ptp(np.nan_to_num(channel.observed)) + median(np.nan_to_num(scale))
            scale = np.minimum(scale, WIDEST * extent or np.inf)
            ratio = np.divide(scale, channel.sd, out=np.ones(len(scale)), where=scale < channel.sd)
            channel = replace(channel, log_constant=channel.log_constant + np.log(ratio))
        return _in_offsets(replace(channel, sd=1.0), scale)
    scale = (channel.sd + channel.upper_sd) / 2
    return _in_offsets(
        replace(channel, sd=channel.sd / scale, upper_sd=channel.upper_sd / scale), scale
    )


def _in_offsets(channel: Channel, scale: Values) -> tuple[Channel, Values]:
    """Measure from the observed value. A density in z holds dx*/dz, but a limit's tail does not."""
    constant = channel.log_constant
    if channel.side is not None:
        constant = constant + np.log(np.where(channel.side, scale, 1.0))
    moved = {"observed": 0.0, "origin": channel.observed, "unit": scale, "log_constant": constant}
    return replace(channel, **moved), scale


def output_noise(
    sources: Sources, units: Units, rho: Any, inputs: Sequence[Channel], outputs: Sequence[Channel]
) -> OutputNoise:
    """Attach the correlations between errors to the outputs' channels."""
    if rho is None:
        return OutputNoise(tuple(outputs))
    channels = [*inputs, *outputs]
    names = [channel.name for channel in channels]
    if not isinstance(rho, Mapping):
        if not inputs and len(outputs) == 1:
            raise InputError("an exact input has no error for rho to correlate; leave rho out")
        if len(inputs) > 1 or len(outputs) > 1:
            raise InputError(
                'rho must name the two noisy variables that it correlates, as in {"x,y": 0.3}'
            )
        rho = {tuple(names): rho}
    matrix: list[list[Values]] = [[*[0.0] * i, 1.0] for i in range(len(names))]
    for key, given in rho.items():
        parts = key if isinstance(key, tuple) else str(key).split(",")
        pair = [str(name).strip() for name in parts]
        if len(pair) == 1 and len(outputs) == 1:
            pair.append(outputs[0].name)
        positions = sorted({names.index(name) for name in pair if name in names})
        if len(pair) != 2 or len(positions) != 2 or positions[1] < len(inputs):
            raise InputError(
                f"rho names {key!r}, but must pair an output with a noisy input or another "
                f"output, from {', '.join(names)}"
            )
        first, second = (channels[position] for position in positions)
        # A chain of conditionals is exact if each link is normal but, perhaps, the last.
        if first.varies or second.varies:
            raise InputError(
                f"rho cannot correlate {first.name} and {second.name}, since an Sd depends on a "
                "true value. Give the sds as columns."
            )
        plain = first.gaussian and (positions[0] < len(inputs) or second.gaussian)
        replicated = np.any(first.replicates > 1) or np.any(second.replicates > 1)
        if not plain or replicated or not isinstance(second.family, NoiseLaw):
            raise InputError(
                f"rho cannot correlate {first.name} and {second.name}: it needs single "
                "measurements with symmetric errors, and allows limits on the only output alone"
            )
        value = sources.per_row(given, "rho")
        if value.ndim:
            # Catalogues leave the correlation of a limit empty, as they do its error.
            limits = [units.first[c.side != 0] for c in (first, second) if c.side is not None]
            value = value.copy()
            for rows in limits:
                value[rows] = np.nan_to_num(value[rows])
        bad = ~(np.abs(value) < 1)
        if bad.ndim:
            bad &= np.isin(np.arange(sources.rows), units.rows)
        sources.refuse(bad & np.isnan(value), "rho is missing", "Write 0 for no correlation.")
        sources.refuse(bad, "rho is not strictly between −1 and 1")
        matrix[positions[1]][positions[0]] = units.pick(value)
    with np.errstate(invalid="ignore", divide="ignore"):
        if not all(np.all(row[-1] > 0) for row in cholesky(matrix)):
            raise InputError("the correlations in rho contradict one another")
    own = matrix[len(inputs) :]
    if (len(outputs) > 1 or outputs[0].varies) and not all(c.gaussian for c in outputs):
        raise InputError("with several outputs, rho needs normal errors and no limits on them all")
    return OutputNoise(
        tuple(outputs),
        tuple(tuple(row[: len(inputs)]) for row in own),
        tuple(tuple(row[len(inputs) : -1]) for row in own),
    )


def read_population(population: Any) -> Mixture | FixedPopulation | None:
    if isinstance(population, Mixture | FixedPopulation):
        return population
    if isinstance(population, str) and population in POPULATIONS:
        return POPULATIONS[population]
    raise InputError(
        f"population must be one of {', '.join(POPULATIONS)}, a Mixture or a FixedPopulation, "
        f"not {population!r}"
    )


def build_population(
    wanted: Mixture | FixedPopulation,
    shape: Population,
    covered: Sequence[tuple[Array, Values]],
    factors: Sequence[Array],
) -> Population:
    """Fill a population's `shape` with its inputs' centres and scales, and with its factors."""
    centres, scales = zip(*covered, strict=True)
    columns = [*centres, *(() if isinstance(wanted, FixedPopulation) else factors)]
    centre = np.array([column.sum() / len(column) for column in columns])
    spread = np.array([standard_deviation(column) for column in columns])
    spread[: len(scales)] = np.maximum(spread[: len(scales)], [median(s) for s in scales])
    spread[spread == 0] = 1.0
    if isinstance(wanted, FixedPopulation):
        parts, known = _known_parameters(wanted, centre, spread)
        shape = replace(shape, components=parts, known=known, has_prior=True, exact=0)
    else:
        inputs = slice(len(scales) + shape.exact)
        centre[inputs] = _stated(wanted.centre, centre[inputs], "centre")
        spread[inputs] = _stated(wanted.spread, spread[inputs], "spread")
        if not (spread > 0).all():
            raise InputError("Mixture: spread must be positive")
    scaled = replace(shape, centre=tuple(centre.tolist()), spread=tuple(spread.tolist()))
    return scaled.of_rows(columns, scales)


def _stated(given: Any, default: Array, what: str) -> Array:
    values = default if given is None else as_numbers(given, f"Mixture: {what}").ravel()
    if values.shape != default.shape or not np.isfinite(values).all():
        raise InputError(f"Mixture: {what} must have a number for each of {len(default)} inputs")
    return values


def _known_parameters(
    wanted: FixedPopulation, centre: Array, spread: Array
) -> tuple[int, list[float]]:
    means = as_numbers(wanted.means, "FixedPopulation: means").ravel()
    sds = as_numbers(wanted.sds, "FixedPopulation: sds").ravel()
    parts, excess = divmod(means.size, len(centre))
    weights = np.ones(parts) if wanted.weights is None else wanted.weights
    weights = as_numbers(weights, "FixedPopulation: weights").ravel()
    if excess or not parts or sds.size != means.size or weights.size != parts:
        raise InputError(
            "FixedPopulation needs a weight for each part, and a mean and an sd for each part "
            f"and each of the {len(centre)} noisy inputs"
        )
    if not (np.isfinite([means, sds]).all() and (sds > 0).all() and (weights > 0).all()):
        raise InputError("FixedPopulation needs finite means, and positive sds and weights")
    means = (means.reshape(parts, -1) - centre) / spread
    log_sds = np.log(sds.reshape(parts, -1) / spread)
    known: list[float] = []
    for k, i in np.ndindex(means.shape):
        known += [float(means[k, i]), *[0.0] * i, float(log_sds[k, i])]
    return parts, known + np.log(weights[:-1] / weights[-1]).tolist()
