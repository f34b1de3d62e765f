"""The result of a method, and all that can be asked of it."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from eivppl.results import display
from eivppl.results.estimate import Estimate

if TYPE_CHECKING:
    import xarray as xr


class Fit(Estimate):
    """Estimates with their uncertainty, and how they were reached. `Estimate` lists the numbers."""

    # What needs xarray is imported when it is asked for, which keeps a plain fit quick to start.

    @property
    def restored(self) -> "xr.Dataset":
        """For each row: the true inputs, the weighted deviations, and whether it is an outlier."""
        from eivppl.results.restored import restored

        return restored(self)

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
        sx : number, array, column, Sd, Relative, Asymmetric or dict of these, optional
            The sd of each new reading. By default the fit's: its constant, its formula, its
            estimate for a single measurement, or the column of the same name in `x`.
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
        holds the scatter and the output noise, but not the chance of a wild row. For a binary
        response the result is a probability, with an interval for that probability. `sx`, `sy` and
        `rho` describe the new measurements and default to the fit's, as in `predict_from_reading`.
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
        from eivppl.results.saving.write import save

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
