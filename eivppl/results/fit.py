"""The result of a method."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from eivppl.errors import InputError
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.diagnostics import watched
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.results import display
from eivppl.results import uncertainty as intervals
from eivppl.results.population import FittedPopulation

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates with their uncertainty, and how they were reached.

    Attributes
    ----------
    model : Model
        What `coordinates`, `root` and `draws` refer to.
    coordinates : array
        The estimate: θ, the logs of the noise levels, then the population's parameters.
    root : array
        A square root of their covariance, of shape (size, any).
    resolved : Resolved or None
        The posterior, for the methods that have one.
    draws : array or None
        Of shape (chain, draw, size): posterior draws if `is_posterior`, else SEM's iterates, of
        which the first `warmup` were not averaged.
    interval_kind : {"profile", "posterior", "wald"}
    offsets : array or None
        The mean and sd of each row's z, (2, noisy inputs, rows), if the method worked them out.
    acceptance : array or None
        The share of proposals that each row accepted.
    failure : str or None
        Why the result is not to be trusted. Such a fit is found only in `FitError.partial`.
    seconds, evaluations
        The time taken, automatic choices included, and the points that the curve was evaluated at.
    """

    problem: Problem
    model: Model
    coordinates: Array
    root: Array
    resolved: Resolved | None = None
    draws: Array | None = None
    warmup: int = 0
    interval_kind: str = "wald"
    offsets: Array | None = None
    acceptance: Array | None = None
    log_likelihood: float | None = None
    statistics: dict[str, float] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failure: str | None = None
    method: str = ""
    seed: int | None = None
    seconds: float = 0.0
    evaluations: int = 0
    known_intervals: dict[float, intervals.Intervals] = field(default_factory=dict)

    @property
    def converged(self) -> bool:
        return self.failure is None

    @property
    def is_posterior(self) -> bool:
        return self.interval_kind == "posterior"

    @property
    def parameters(self) -> tuple[str, ...]:
        """The curve's free parameters. `estimates` also holds the estimated noise levels."""
        return self.model.curve.parameters

    @cached_property
    def estimates(self) -> dict[str, float]:
        """The mode, or the median where there are posterior draws."""
        return {name: float(value) for name, value in self.model.natural(self.coordinates).items()}

    @cached_property
    def covariance(self) -> Array:
        """The covariance of `estimates`, in their order."""
        if self.is_posterior and self.draws is not None:
            values = self.model.natural(self.draws.reshape(-1, self.model.size).T)
            return np.atleast_2d(np.cov(list(values.values())))
        gains = [1.0 if name in self.parameters else v for name, v in self.estimates.items()]
        root = self.root[: len(gains)] * np.array(gains)[:, None]
        return np.asarray(root @ root.T)

    @cached_property
    def stderr(self) -> dict[str, float]:
        """Standard errors from the observed information, or posterior sds."""
        errors = np.sqrt(self.covariance.diagonal()).tolist()
        return dict(zip(self.estimates, errors, strict=True))

    @property
    def stderr_scaled_by_chi_square(self) -> dict[str, float]:
        """For `naive` and `odr`: the errors if the stated sds are only relative weights."""
        if "reduced_chi_square" not in self.statistics:
            raise InputError(f"{self.method} has no chi-square here; naive and odr do")
        scale = self.statistics["reduced_chi_square"] ** 0.5
        return {name: self.stderr[name] * scale for name in self.parameters}

    @property
    def freedom(self) -> float:
        """Degrees of freedom for the output noise if it was estimated, otherwise infinity."""
        return intervals.freedom(self.problem, self.model)

    def interval(self, level: float = 0.95) -> intervals.Intervals:
        """Return (lower, upper) for each estimate, of the kind that `interval_kind` names."""
        level = intervals.check_level(level)
        if level not in self.known_intervals:
            self.known_intervals[level] = intervals.compute(self, level)
        return dict(self.known_intervals[level])

    @cached_property
    def chains(self) -> dict[str, Array] | None:
        """What convergence is judged on, each (chain, draw), with SEM's warm-up included."""
        return None if self.draws is None else watched(self.model, self.draws)

    @cached_property
    def population(self) -> FittedPopulation | None:
        """The law of the true inputs, or None where it is flat."""
        if not self.model.population.inputs:
            return None
        return FittedPopulation.of(self.model, self.coordinates)

    @cached_property
    def restored(self) -> "xr.Dataset":
        """For each row: the true inputs, the weighted deviations, and whether it is an outlier."""
        from eivppl.results.restored import restore

        return restore(self)

    def predict(self, x: Any, *, level: float = 0.95, covariance: bool = False) -> "xr.Dataset":
        """Return the curve at true inputs: for a binary or count response, its mean.

        Parameters
        ----------
        x : number, array, dict, DataFrame or path
            With several inputs, a table that names them.
        level : float
            The probability that an interval holds.
        covariance : bool
            Whether to add the covariance of all the predictions, for up to 5,000 of them.

        Returns
        -------
        Dataset
            `estimate`, `stderr`, `lower` and `upper`, along `point` unless `x` is one number, and
            along `output` if there are several. Remarks are in ``attrs["notes"]``.
        """
        from eivppl.results.predictions.curve import predict

        return predict(self, x, level, covariance)

    def predict_from_reading(
        self, x: Any, *, sx: Any = None, level: float = 0.95, covariance: bool = False
    ) -> "xr.Dataset":
        """Return the curve at noisy readings, as a calibration does (ISO 6143).

        The uncertainty is the fit's and the reading's. There is no output noise, and no pull
        toward the population. See `predict` for the other arguments and the result.

        Parameters
        ----------
        sx : number, array, column, Relative, Asymmetric or dict of these, optional
            The sd of each new reading. By default the fit's: its constant, its estimate for a
            single measurement, or the column of the same name in `x`.
        """
        from eivppl.results.predictions.reading import predict_from_reading

        return predict_from_reading(self, x, sx, level, covariance)

    def predict_new_y(
        self,
        x: Any,
        *,
        sx: Any = None,
        sy: Any = None,
        rho: Any = None,
        level: float = 0.95,
        covariance: bool = False,
    ) -> "xr.Dataset":
        """Return what a new measurement of y will be, given noisy readings of the inputs.

        The population pulls each reading toward where true inputs are common, and the interval
        holds the scatter and the output noise. For a binary response the result is a probability,
        with an interval for that probability. `sx`, `sy` and `rho` describe the new measurements
        and default to the fit's, as in `predict_from_reading`.
        """
        from eivppl.results.predictions.new_y import predict_new_y

        return predict_new_y(self, x, sx, sy, rho, level, covariance)

    def predict_true_input(
        self,
        y: Any,
        *,
        sy: Any = None,
        input: str | None = None,
        within: tuple[float, float] | None = None,
        level: float = 0.95,
        covariance: bool = False,
    ) -> "xr.Dataset":
        """Return the true input at which the curve gives a measured y.

        Parameters
        ----------
        y : number, array, dict, DataFrame or path
            With several inputs, a table that also holds the true values of the others. Several
            outputs are used together. For a binary response, a probability.
        input : str, optional
            The input to solve for, if there is a choice.
        within : (lowest, highest), optional
            Where to search. By default, the data's range and half as much again on each side.

        Returns
        -------
        Dataset
            As from `predict`, with the number of `solutions`. Unless that is 1 the estimate is
            NaN. If any point has several, `candidate` and its companions list them all.
        """
        from eivppl.results.predictions.true_input import predict_true_input

        return predict_true_input(self, y, sy, input, within, level, covariance)

    def derive(self, quantity: Any, *, level: float = 0.95) -> "xr.Dataset":
        """Return `estimate`, `stderr`, `lower` and `upper` for a function of the estimates.

        Parameters
        ----------
        quantity : str, function, or a list or dict of these
            Such as ``"log(2)/b"`` or ``lambda a, b: -a / b``. Several lie along the dimension
            `quantity`, and come with their `covariance`.
        """
        from eivppl.results.derived import derive

        return derive(self, quantity, level)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with the columns that it used, to a netCDF file for `eivppl.load`."""
        from eivppl.results.saving import save

        save(self, path)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `eivppl fit --json` prints it."""
        return display.as_dict(self)

    def to_datatree(self, log_likelihood: bool = False) -> "xr.DataTree":
        """Return the result for ArviZ. Only posterior draws go in a `posterior` group.

        `log_likelihood` adds each row's log p(y | x) at each posterior draw, for `az.loo`.
        """
        from eivppl.results.datatree import as_datatree

        return as_datatree(self, log_likelihood)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write a self-contained report."""
        from eivppl.report.fit import fit_page

        fit_page(self).write(path)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)
