"""`fit`, the one call that most users need."""

from collections.abc import Mapping, Sequence
from typing import Any

from eivppl.methods.base import Method
from eivppl.methods.registry import make_method
from eivppl.model.choices import Choices
from eivppl.model.problem import OPTIONS, Problem, check_options
from eivppl.results.fit import Fit


def fit(
    curve: Any,
    data: Any,
    *,
    method: str | Method = "auto",
    seed: int | None = None,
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
    **unknown: Any,
) -> Fit:
    """Fit a curve to data whose inputs are noisy too.

    Parameters
    ----------
    curve : str, function, Network, Kernel or Spline
        Such as ``"y ~ a*exp(-b*x)"``. A name that is a column is data, and any other a parameter.
    data : path, DataFrame, Dataset or dict of arrays
    method : str or Method
        A name such as "odr", or a method with its settings, such as `Quadrature(draws=4000)`.
    seed : int, optional
        For the methods that use random numbers.
    sx, sy : number, array or column
        The sds of the noise on the input and on the output. These and the other keywords are those
        of `Problem`, which describes them. Any other keyword is refused with a list of them.

    Returns
    -------
    Fit

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [3.1, 4.8, 7.2, 8.9, 11.3, 12.8]}
    >>> round(fit("y ~ a + b*x", data, sx=0.1, sy=0.2).estimates["b"], 2)
    2.0
    """
    given = locals()
    check_options(unknown)
    chosen = make_method(method)
    return chosen.fit(Problem(curve, data, **{name: given[name] for name in OPTIONS}), seed)
