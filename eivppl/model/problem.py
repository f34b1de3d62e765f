"""A problem: data, a curve and a description of the noise, which together fix one posterior."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eivppl.arguments import check_names
from eivppl.curves.base import Curve
from eivppl.curves.build import build_curve
from eivppl.data import changed_source, read_table
from eivppl.data.sources import Sources
from eivppl.data.units import has_unit
from eivppl.errors import InputError
from eivppl.model import assemble
from eivppl.model.choices import Choices, read_adapt
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.read_formula import read_formula
from eivppl.model.noise.readings import Reading, Units, read_variable, reduce_reading
from eivppl.model.noise.row_covariance import read_covariance
from eivppl.model.noise.sharp import settle_sds
from eivppl.model.options import Mixture, snapshot
from eivppl.model.parameters.constraints import read_constraints, read_fixed
from eivppl.model.quantities import plain_constraints, plain_errors
from eivppl.model.rows import level_name, scatter_name
from eivppl.model.simulate import measure
from eivppl.model.statement import Statement
from eivppl.numerics.arrays import Array, Indices, Values
from eivppl.numerics.compiled import wall_clock


class Shared(NamedTuple):
    """A result that all methods share, and what it cost."""

    value: Any
    seconds: float = 0.0
    evaluations: int = 0


class Problem:
    """What is to be fitted. Every method that is given it works on the same posterior.

    Parameters
    ----------
    curve : str, function, Network, Kernel or Spline
        In a formula or a signature, a name that is a column is data and any other a parameter.
    data : path, DataFrame, Dataset or dict of arrays
        Rows with a missing input, or with no output, are left out and named in the notes.
    sx : number, array, column, Sd, Relative, Asymmetric, Berkson, prior or dict of these
        The sd of each input's noise; 0 for an exact input. A prior asks for it to be estimated,
        and so do replicates if it is left out. With several inputs, a dict names them all.
    sy : number, array, column, Sd, Relative, Asymmetric, prior or dict of these, optional
        The sd of each output's noise. Estimated if left out.
    y : str or sequence of str, optional
        The output columns, if the formula has no left side or the curve is a function.
    parameters : sequence of str, optional
        Names that are parameters even if a column is called the same.
    rho : number, array, column or dict of these, optional
        The correlation of the errors in x and y. Among several, name pairs: ``{"u,y": 0.3}``.
    limit : column, array or dict of these, optional
        "upper" (or "<") where the measured y lay below the value in the table, "lower" (or ">")
        where it lay above, and empty elsewhere. A dict can name inputs too.
    response : {"normal", "student-t", "binary", "count"}, StudentT or NoiseLaw
        For "binary" the curve is the logit of the probability; for "count", the log of the mean.
    replicates : dict, optional
        Columns that repeat one variable, as in ``{"x": ["x1", "x2"]}``. Cells may be empty.
    group : column or array, optional
        Rows with the same label are repeated measurements of the same true values.
    covariance : dict, optional
        For a variable, the covariance of its errors between rows, in place of its sd (`odr` only).
    population : {"auto", "mixture", "normal", "flat"}, Mixture or FixedPopulation
        The law of the true inputs. "auto" learns a mixture. "flat" is biased.
    scatter : bool or dict of bool by output, optional
        Whether the outputs scatter by more than their stated noise. By default that is allowed for.
        False takes the sds as stated, and so also turns off what `adapt` does to the noise.
    adapt : bool or dict of bool
        Whether the model may follow the data further: "error_bars" that are a function of the
        reading, "growth" of noise with the signal, "wild_rows", and for a population that is not
        stated its "scale" and "covariates". ``{"wild_rows": False}`` turns one off.
    priors : "flat" or dict, optional
        For parameters and noise levels. Those not named get wide priors scaled from the data.
    bounds, fixed, start : dict, optional
        By parameter: (lower, upper) with None for no bound; a value to hold; a value to try.
    missing : number, list or dict of these by column, optional
        Codes that stand for a missing value, such as -999. A common code that lies far from a
        column's other values is refused unless it is named here, or the list is empty.
    sheet : str, optional
        The sheet of an Excel file. By default, the first that holds a table.

    Attributes
    ----------
    model : Model
        The likelihood as stated, without scatter or any other choice from the data.
    channels : dict
        Each input's and output's measurements, one for each row or group that is used.
    options : dict
        Copies of the keyword arguments, with quantities in their variables' units.
    """

    def __init__(
        self,
        curve: Any,
        data: Any,
        *,
        sx: Any = None,
        sy: Any = None,
        y: str | Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        rho: Any = None,
        limit: Any = None,
        response: Any = "normal",
        replicates: Mapping[str, Sequence[str]] | None = None,
        group: Any = None,
        covariance: Mapping[str, Any] | None = None,
        population: Any = "auto",
        scatter: bool | Mapping[str, bool | None] | None = None,
        adapt: bool | Mapping[str, bool] | Choices = True,
        priors: Any = None,
        bounds: Mapping[str, Any] | None = None,
        fixed: Mapping[str, float] | None = None,
        start: Mapping[str, float] | None = None,
        missing: Any = None,
        sheet: str | None = None,
    ) -> None:
        given = locals()
        self._given = {name: snapshot(given[name]) for name in MODEL_OPTIONS}
        self.options: dict[str, Any] = dict(self._given)
        self.population = assemble.read_population(population)
        self.response = assemble.output_family(response, sy)
        self.sources = Sources(read_table(data, sheet), replicates, missing)
        self.stated_curve = curve
        named = tuple(sx) if isinstance(sx, Mapping) else None
        self.curve: Curve = build_curve(
            curve,
            self.sources,
            y=y,
            parameters=parameters,
            inputs=named,
            linked=self.response.discrete,
        )
        inputs, outputs = self._read()
        self.units: Units = assemble.find_units(self.sources, inputs, outputs, group)
        self.readings = {reading.name: reading for reading in (*inputs, *outputs)}
        self.noisy_inputs = tuple(reading.name for reading in inputs if not reading.exact)
        self._noisy_outputs = tuple(reading.name for reading in outputs if not reading.exact)
        self.adapts = read_adapt(adapt)
        self.statement = self._state()
        self.channels, self.covariates = self.statement.stated, self.statement.covariates
        self.choices = self._stated_choices()
        self.model = self.statement.model(Choices(self.choices.components))
        self._check_counts()
        self.shared: dict[str, Shared] = {}
        self.asked: set[str] = set()

    def once[T](self, key: str, work: "Callable[[Problem], T]") -> T:
        """Return `work(self)`, which is done once however many methods ask for it."""
        if key not in self.shared:
            tally = self.model.curve.tally
            began, counted = wall_clock(), tally.count
            self.shared[key] = Shared(work(self), wall_clock() - began, tally.count - counted)
        self.asked.add(key)
        value: T = self.shared[key].value
        return value

    def known(self, key: str) -> Any:
        """Return what `once` has worked out under this key, or None."""
        return self.shared.get(key, Shared(None)).value

    def _read(self) -> tuple[list[Reading], list[Reading]]:
        curve, options, sources = self.curve, self.options, self.sources
        variables = (*curve.inputs, *curve.outputs)
        check_names(options["replicates"], variables, "replicates", "input or output")
        stated = check_names(options["covariance"], variables, "covariance", "variable")
        options |= plain_errors(sources, options, curve.inputs, curve.outputs)
        self.covariances = {
            name: read_covariance(matrix, name, sources.rows, sources.unit(name))
            for name, matrix in stated.items()
        }
        if any(map(has_unit, stated.values())):
            options["covariance"] = self.covariances
        noise = assemble.input_noise(curve, options["sx"], [*sources.replicates, *stated])
        if isinstance(options["sy"], Mapping):
            noise |= check_names(options["sy"], curve.outputs, "sy", "output")
        else:
            noise |= dict.fromkeys(curve.outputs, options["sy"])
        for name, matrix in self.covariances.items():
            if noise.get(name) is not None:
                raise InputError(f"{name} has both an sd and a covariance; give one of them")
            noise[name] = np.sqrt(matrix.diagonal())
        limits = options["limit"]
        if limits is not None and not isinstance(limits, Mapping):
            if len(curve.outputs) > 1:
                raise InputError("with several outputs, limit must be a dictionary by variable")
            limits = {curve.outputs[0]: limits}
        limits = check_names(limits, variables, "limit", "input or output")
        readings = [
            read_variable(
                sources, name, noise.get(name), limits.get(name), "sx" if is_input else "sy"
            )
            for name in variables
            for is_input in [name in curve.inputs]
        ]
        for reading in readings[len(curve.inputs) :]:
            assemble.check_outcomes(sources, reading, self.response)
        return settle_sds(sources, readings[: len(curve.inputs)], readings[len(curve.inputs) :])

    def _channel(self, reading: Reading) -> Channel:
        is_input = reading.name in self.curve.inputs
        peers = self.noisy_inputs if is_input else self._noisy_outputs
        suffix = f"_{reading.name}" if len(peers) > 1 else ""
        if is_input:
            return reduce_reading(self.sources, reading, self.units, NORMAL, f"sx{suffix}")
        channel = reduce_reading(self.sources, reading, self.units, self.response, f"sy{suffix}")
        return replace(channel, shapes={name: name + suffix for name in self.response.unknowns})

    def _state(self) -> Statement:
        curve, readings, sources = self.curve, self.readings, self.sources
        measured = {name: self._channel(reading) for name, reading in readings.items()}
        formulas = {
            name: read_formula(reading, curve, measured, self.noisy_inputs, sources, self.units)
            for name, reading in readings.items()
            if reading.formula is not None
        }
        channels = measured | {
            name: replace(measured[name], level=None, formula=f) for name, f in formulas.items()
        }
        inputs, outputs = ([channels[n] for n in ns] for ns in (self.noisy_inputs, curve.outputs))
        self.scatter = assemble.read_scatter(self.options["scatter"], outputs)
        self._constrain(channels)
        assemble.check_input_formulas(inputs, outputs, self.constraints.priors)
        if self.population is None and any(channel.side is not None for channel in inputs):
            raise InputError("a limit on an input needs a population that is not flat")
        return Statement(
            curve,
            measured,
            formulas,
            self.noisy_inputs,
            tuple(name for name in self.noisy_inputs if readings[name].berkson),
            assemble.output_noise(sources, self.units, self.options["rho"], inputs, outputs),
            self.population,
            self.fixed,
            self.constraints,
            self.units.first,
        )

    def _constrain(self, channels: Mapping[str, Channel]) -> None:
        inputs = [channels[name] for name in self.curve.inputs]
        outputs = [channels[name] for name in self.curve.outputs]
        self.options |= plain_constraints(self.sources, self.options, inputs, outputs)
        self.fixed = read_fixed(self.options["fixed"], self.curve.parameters)
        free = [name for name in self.curve.parameters if name not in self.fixed]
        levels = [name for channel in channels.values() for name in channel.levels]
        levels += [scatter_name(n, len(outputs)) for n, s in self.scatter.items() if s is not False]
        if isinstance(chosen := self.options["adapt"], Choices):
            kinds = dict.fromkeys(("growth", "growth_power"), chosen.growth)
            kinds["wild_odds"] = chosen.wild_rows
            levels += [level_name(k, n, len(outputs)) for k, names in kinds.items() for n in names]
        for name in set(self.curve.parameters) & set(levels):
            raise InputError(f"{name!r} is the name of a noise level; rename that parameter")
        signed = [name for c in channels.values() for f in c.formulas for name in f.signed]
        noise_priors = {
            level: reading.prior
            for name, reading in self.readings.items()
            if reading.prior is not None and (level := channels[name].level)
        }
        positive = [name for name in dict.fromkeys(levels) if name not in signed]
        self.constraints = read_constraints(self.options, free + signed, positive, noise_priors)

    def _stated_choices(self) -> Choices:
        """Return the choices that the options make, with scatter wherever it is not refused."""
        given, population = self.options["adapt"], self.population
        choices = given if isinstance(given, Choices) else Choices()
        parts = population.parts if isinstance(population, Mixture) else None
        scatter = tuple(name for name, stated in self.scatter.items() if stated is not False)
        return replace(choices, components=parts or 1, scatter=scatter)

    def _check_counts(self) -> None:
        free = self.model.curve.parameters
        if not free:
            raise InputError("the curve has no free parameter to fit")
        channels = self.model.outputs.channels
        self.observations = self.model.observations
        unknown = [c.levels[0] for c in channels if c.estimated and not c.admits_scatter]
        needed = max(len(self.model.meaningful), 1) + len(unknown)
        if self.observations < needed:
            raise InputError(
                f"too few rows: {self.rows} can be used, and estimating "
                f"{', '.join([*free, *unknown])} takes at least {needed}"
            )

    @property
    def rows(self) -> int:
        """The number of rows, or of groups, that are used."""
        return self.model.rows

    @property
    def row_numbers(self) -> Indices:
        """The position in the table, from 0, of each row that is used."""
        return self.units.first

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Each input and output in the data's units: the mean of replicates, NaN if missing."""
        columns = {}
        for name, channel in self.channels.items():
            values = channel.per_measurement(channel.observed)
            columns[name] = np.where(
                True if channel.present is None else channel.present, values, np.nan
            )
        return columns

    @cached_property
    def error_bars(self) -> dict[str, tuple[Array, Array]]:
        """The distances below and above each value at one stated sd, in the data's units."""
        stated = [c for c in self.channels.values() if not (c.estimated or c.family.discrete)]
        return {channel.name: self.bars_of(channel.name, channel.sd) for channel in stated}

    def bars_of(self, name: str, sd: Values) -> tuple[Array, Array]:
        """Return the same for one variable, at an sd in its working units."""
        channel, values = self.channels[name], self.columns[name]
        upper = sd if channel.upper_sd is None else channel.upper_sd
        below, above = (channel.from_working(channel.observed + step) for step in (-sd, upper))
        return values - below, above - values

    @cached_property
    def sds(self) -> dict[str, Array]:
        """The stated sds in the data's units. A variable whose noise is estimated has none."""
        return {name: (below + above) / 2 for name, (below, above) in self.error_bars.items()}

    @property
    def limits(self) -> dict[str, Array]:
        """For each variable with limits: −1 at an upper limit, 1 at a lower one, otherwise 0."""
        return {n: c.side.astype(int) for n, c in self.channels.items() if c.side is not None}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was done to the data on the way in."""
        table = self.sources.table
        notes = list(self.sources.notes)
        if len(self.units.rows) < table.rows:
            dropped = np.setdiff1d(np.arange(table.rows), self.units.rows)
            notes.append(f"Left out for a missing value: {table.row_labels(dropped)}.")
        if self.units.grouped:
            notes += [
                f"{name} is the same throughout each group, and counts as one measurement."
                for name, channel in self.channels.items()
                if not self.readings[name].exact and np.ndim(channel.replicates) == 0
            ]
        return tuple(notes)

    def with_options(self, **changes: Any) -> "Problem":
        """Return the problem with some arguments changed, `curve` and `data` among them."""
        check_options(changes.keys() - {"curve", "data"})
        arguments = {"curve": self.stated_curve, **self._given, **changes}
        return Problem(**arguments | changed_source(self.sources.table, changes))

    def redraw(self, values: Mapping[str, float], rng: np.random.Generator) -> dict[str, Array]:
        """Simulate one measurement of each variable in each row, taking the inputs as true.

        `values` holds the curve's parameters and any noise level that the problem estimates.
        """
        possible, given = self.statement.model(self.choices), values.keys() - self.curve.parameters
        model = possible.with_scatter(
            n for n, level in possible.scattered.items() if level in given
        )
        missing = [name for name in model.names if name not in values]
        if missing:
            raise InputError(f"simulating needs a value for {', '.join(missing)}")
        berkson = [self.readings[name].berkson for name in self.noisy_inputs]
        return measure(model, values, berkson, rng)

    def __repr__(self) -> str:
        return f"<Problem {self.curve.label!r} on {self.rows} rows>"


OPTIONS = tuple(Problem.__init__.__kwdefaults__ or ())
# Once the table has been read, where it came from no longer matters.
MODEL_OPTIONS = tuple(name for name in OPTIONS if name != "sheet")


def check_options(names: Iterable[str]) -> None:
    for name in names:
        if name not in OPTIONS:
            raise InputError(f"there is no option {name!r}; choose from {', '.join(OPTIONS)}")
