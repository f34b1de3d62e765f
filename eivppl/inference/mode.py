"""The default estimator: the mode of the posterior with the true inputs integrated out.

`approach` comes near it on coarse integrals, which is all that model choice needs. `refine` goes
the rest of the way, and works out the observed information there.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood, choose_effort
from eivppl.inference.marginal.posterior import Marginal, Point
from eivppl.inference.optimiser import Quadratic, maximise
from eivppl.inference.start.expansion import Expansion
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

# What may be left to gain in log posterior: enough to tell models apart, and enough to report. In
# a curved valley the information changes within a hundredth of a standard error.
ROUGH, FINE, FINE_IN_VALLEY = 0.05, 1e-3, 1e-7
# A large table is first fitted on this many rows.
SAMPLE_ROWS = 10_000
WORST_ROW_ERROR = 1e-2


@dataclass(frozen=True)
class Candidate:
    """A posterior, and a point near its mode."""

    marginal: Marginal
    point: Point

    @property
    def model(self) -> Model:
        return self.marginal.model

    @cached_property
    def stderr(self) -> Array:
        root = Quadratic(self.marginal.posterior, self.point).root
        return np.asarray(np.linalg.norm(root, axis=1))

    def on_all_rows(self, model: Model) -> "Candidate":
        """Go on from a fit to a sample of the rows."""
        if model.rows == self.model.rows:
            return self
        likelihood = Likelihood(model, self.marginal.likelihood.effort)
        marginal = Marginal(replace(self.marginal.posterior, model=model), likelihood)
        return climb(marginal, self.point.coordinates)


@dataclass(frozen=True, eq=False)
class Mode:
    """The mode of a posterior, with the observed information there.

    Attributes
    ----------
    effort : int
        The cubature rule that integrates several noisy inputs.
    exact : bool
        Whether the integrals met their error checks.
    unidentified : tuple of str
        Parameters that the data cannot tell apart.
    """

    posterior: Posterior
    point: Point
    effort: int
    exact: bool
    unidentified: tuple[str, ...]

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def coordinates(self) -> Array:
        return self.point.coordinates

    @cached_property
    def root(self) -> Array:
        """A square root of the coordinates' covariance."""
        return Quadratic(self.posterior, self.point).root

    @cached_property
    def root_along_directions(self) -> Array:
        return np.asarray(np.linalg.solve(self.posterior.directions, self.root))

    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.effort)

    def marginal(self) -> Marginal:
        return Marginal(self.posterior, self.likelihood())


def approach(posterior: Posterior, start: Array) -> Candidate:
    """Come near the mode: that of a sample of the rows, if they are many."""
    model, most = posterior.model, SAMPLE_ROWS // max(len(posterior.model.inputs), 1)
    if model.rows > 2 * most:
        model = model.sample(most)
    likelihood = Likelihood(model, min(choose_effort(model, start)[0], 3))
    return climb(Marginal(replace(posterior, model=model), likelihood), start)


def climb(marginal: Marginal, start: Array, to_beat: float = -np.inf) -> Candidate:
    start = start.clip(*marginal.posterior.box)
    return Candidate(marginal, maximise(marginal, start, ROUGH, to_beat=to_beat))


def refine(posterior: Posterior, near: Array, effort: int, pinned: list[int]) -> Mode:
    """Find the mode from coordinates near it. Stated priors identify the `pinned` parameters."""
    model, layout, near = posterior.model, posterior.layout, near.copy()
    effort, exact = choose_effort(model, near, effort)
    near[layout.population] = model.population.ordered(near[layout.population])
    # The basis was made at the start values, which can be far from here.
    expansion = Expansion(model, near[layout.theta])
    posterior = expansion.posterior(model, posterior.priors, posterior.bounds)
    marginal = Marginal(posterior, Likelihood(model, effort))
    tolerance = FINE_IN_VALLEY if posterior.valley.curved else FINE
    point = maximise(marginal, near, tolerance, final=True, iterations=200)
    if model.curve.flexible_features:
        # A network's band is that of its tangent in the weights, and so must its information be.
        point = replace(point, derivatives=marginal.at(point.coordinates, fine=True).derivatives)
    exact = exact and point.error < WORST_ROW_ERROR
    return Mode(posterior, point, effort, exact, tuple(expansion.unidentified(pinned)))
