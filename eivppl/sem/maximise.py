"""The paper's M-step, its eq. 16: fit as if the m draws of each row were its true inputs.

    θ ← argmax  Σ_rows (1/m) Σ_draws log p(y | x*, θ)  +  log p(θ)

For normal noise that is penalised least squares. The draws have moved little since the last
iteration, so one Gauss-Newton step all but reaches the maximum. The noise levels and the
population maximise their own terms of the same sum.
"""

import numpy as np

from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import scoring_step
from eivppl.model.rows import Conditional
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array
from eivppl.sem.samplers.target import Target
from eivppl.sem.steps import curve_step, level_step, prior_on_theta


def maximise(posterior: Posterior, target: Target, z: Array) -> Target:
    """Return the target after an M-step on the draws z, of shape (inputs, chains, m, rows)."""
    old = target.conditional
    terms = old.terms(z, in_theta=True)
    new, terms = curve_step(posterior, old, terms, terms.in_theta, prior_on_theta(posterior, old))
    levels = level_step(posterior, new, terms)
    return maximise_rest(posterior, target, new, terms, levels)


def maximise_rest(
    posterior: Posterior, target: Target, new: Conditional, terms: Terms, levels: Array
) -> Target:
    """Given the `new` curve, and its `terms`, step the noise `levels` and fit the population."""
    model, layout, z = new.model, new.model.layout, np.asarray(terms.z)
    coordinates = new.coordinates[..., 0, 0].copy()
    coordinates[layout.noise] += levels
    if posterior.bounded:
        coordinates = np.clip(coordinates.T, *posterior.box).T
    if model.population.size:
        own = layout.population
        coordinates[own] = scoring_step(model.population, z, coordinates[own])
    new = model.at(coordinates[..., None, None])
    return target.moved(new, z, (terms.under(new.outputs) if new.levels else terms).log_density)
