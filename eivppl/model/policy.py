"""All the ways in which a curve of unknown shape is treated otherwise than a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from eivppl.model.latent import LatentCurve
from eivppl.numerics.arrays import Array


@dataclass(frozen=True)
class Policy:
    """For a curve whose parameters are what the fit is about.

    Attributes
    ----------
    search_rows : int
        The rows that start values are sought on.
    gauss_newton_steps : int
        Steps toward the mode that leave out the curve's second derivatives.
    least_gain, stalled_gain : float
        The mode counts as reached if a step promises less than the first, whatever the tolerance,
        or if a dozen steps together have gained less than the second.
    unseen_step : float
        The longest last step that is taken on trust.
    keeps_panels : bool
        Whether a row's integral may start from the panels of the last one.
    profiles : bool
        Whether intervals follow the profile likelihood.
    interpolates : bool
        Whether the curve can pass through the rows, so that an unknown sy must be kept from zero.
    """

    search_rows: int = 160
    gauss_newton_steps: int = 6
    least_gain: float = 0.0
    stalled_gain: float = -inf
    unseen_step: float = inf
    keeps_panels: bool = True
    profiles: bool = True
    interpolates: bool = False

    def meaningful(self, curve: LatentCurve) -> tuple[str, ...]:
        """Return the parameters that are reported, compared and expected to be identified."""
        return curve.parameters

    def summaries(self, sample: Callable[[int], LatentCurve], theta: Array) -> dict[str, Array]:
        """Return what else stands for θ, (parameters, ...), when chains are compared."""
        return {}

    def centre(self, sample: Callable[[int], LatentCurve], draws: Array, usual: Array) -> Array:
        """Return the estimate from draws (count, size), given their `usual` mean or median."""
        return usual


@dataclass(frozen=True)
class FlexiblePolicy(Policy):
    """For a network, kernel or spline. Its weights trade off freely, and only the curve settles.

    It also grows new peaks in a row's conditional as it moves, which old panels would miss.
    """

    points: int = 9

    def meaningful(self, curve: LatentCurve) -> tuple[str, ...]:
        return ()

    def summaries(self, sample: Callable[[int], LatentCurve], theta: Array) -> dict[str, Array]:
        """Return the curve at a few rows."""
        curve = sample(self.points)
        with np.errstate(all="ignore"):
            values = curve.value(np.zeros(len(curve.noisy)), theta[: len(curve.free), ..., None])
        values = np.moveaxis(values, -1, 1).reshape(-1, *theta.shape[1:])
        return {f"curve[{i}]": value for i, value in enumerate(values)}

    def centre(self, sample: Callable[[int], LatentCurve], draws: Array, usual: Array) -> Array:
        """For a network, whose weights cannot be averaged, take the draw nearest the mean curve."""
        if not sample(self.points).flexible_features:
            return usual
        points = np.array(list(self.summaries(sample, draws.T).values()))
        return np.asarray(draws[((points.T - points.mean(axis=1)) ** 2).sum(axis=1).argmin()])


PARAMETRIC = Policy()
FLEXIBLE = FlexiblePolicy(
    search_rows=1000,
    gauss_newton_steps=0,
    least_gain=0.02,
    stalled_gain=0.15,
    unseen_step=0.0,
    keeps_panels=False,
    profiles=False,
    interpolates=True,
)
