"""The notes on a fit: what was chosen for it, and where its table could mislead."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from eivppl.model.parameters.priors import Normal
from eivppl.model.parameters.valley import Valley
from eivppl.numerics.arrays import median, standard_deviation
from eivppl.results.chosen import chosen
from eivppl.results.estimate import Estimate

# The priors' share of the precision along some direction in θ. Data that fix θ leave them 1e-3.
# A small logistic regression leaves them 0.01, and one with no maximum about 0.3.
TELLING_PRIOR = 0.03
MISFIT_LEVEL = 0.01
# As a share of the parameter's value.
SHARP_BEND = 0.25


def misfit(fit: Estimate) -> list[str]:
    """Say that the rows scatter more than their stated sds allow, and what to do about it."""
    reduced = fit.statistics.get("reduced_chi_square", 0.0)
    if fit.failure or reduced <= 1:
        return []
    if chdtrc(fit.statistics["degrees_of_freedom"], fit.statistics["chi_square"]) > MISFIT_LEVEL:
        return []
    default = (
        "" if fit.problem.covariances else "the default method, which estimates the scatter, or "
    )
    return [
        f"The curve does not fit within the stated sds (reduced chi-square {reduced:.3g}, "
        f"p < {MISFIT_LEVEL}), so the standard errors are too small. If the curve is right, use "
        f"{default}stderr_scaled_by_chi_square, which is {reduced**0.5:.3g} times as large."
    ]


def choices(fit: Estimate) -> list[str]:
    """Name what was chosen from the data for a fit that has a posterior."""
    if fit.resolved is None:
        return []
    problem, model, population = fit.problem, fit.model, fit.model.population
    notes = _curved_valley(fit.resolved.posterior.valley, model.meaningful) if fit.converged else []
    notes += chosen(fit, fit.resolved.choices)
    if problem.population is None and len(problem.covariates) < len(problem.curve.inputs):
        notes.append("A flat population keeps most of the bias that input noise causes.")
    for i, position in enumerate(population.inputs if population.size else ()):
        if median(population.gains[i] ** 2) > 0.9 * standard_deviation(population.offsets[i]) ** 2:
            notes.append(
                f"The noise on {model.inputs[position].name} is as large as its whole spread, so "
                "the data say little about the curve's slope and the priors matter."
            )
    return notes


def _curved_valley(valley: Valley, names: Sequence[str]) -> list[str]:
    """Name the linear parameters that one standard error in another multiplies severalfold."""
    if not (names and valley.curved):
        return []
    steps = valley.error_steps
    bends = np.abs(valley.bent(valley.theta, steps) - steps).max(axis=0)
    return [
        f"{name} trades off against the others along a sharply curved valley, so use its interval "
        "and not its standard error. If an input is far from zero, subtract an origin from it."
        for name, bend, value in zip(names, bends, valley.theta, strict=True)
        if bend > SHARP_BEND * abs(value)
    ]


def cautions(fit: Estimate) -> list[str]:
    return [*_active_bounds(fit), *_telling_priors(fit), *_one_sided(fit), *_idle_options(fit)]


def _active_bounds(fit: Estimate) -> list[str]:
    return [
        f"{name} is at its {side} bound, {bound:g}: the bound is active, so use the interval "
        "rather than the standard error."
        for name, value in fit.estimates.items()
        for side, bound in zip(
            ("lower", "upper"), fit.problem.constraints.bounds.get(name, ()), strict=False
        )
        if value == bound or (name not in fit.parameters and np.isclose(value, bound, 1e-12, 0))
    ]


def _telling_priors(fit: Estimate) -> list[str]:
    """Name the parameters that the default priors hold, as when a threshold splits 0s from 1s."""
    if fit.resolved is None or fit.failure:
        return []
    priors, stated = fit.resolved.priors, fit.problem.constraints.priors
    scaled = {
        name: fit.root[i] / prior.sd
        for i, name in enumerate(fit.model.meaningful)
        if name not in stated and isinstance(prior := priors.get(name), Normal)
    }
    root = np.array(list(scaled.values()))
    if not scaled or not np.isfinite(root).all():
        return []
    shares, axes = np.linalg.eigh(root @ root.T)
    involved = (np.abs(axes[:, shares > TELLING_PRIOR]) > 0.3).any(axis=1)
    names = [name for name, flag in zip(scaled, involved, strict=True) if flag]
    if not names:
        return []
    return [
        f"The data hardly limit {', '.join(names)}: the estimates and their intervals depend on "
        "the default priors. Give priors= of your own, or simplify the curve."
    ]


def _one_sided(fit: Estimate) -> list[str]:
    return [
        f"Every {name} is a limit on the same side, so the data bound the curve and do not fix it."
        for name, sides in fit.problem.limits.items()
        if name in fit.problem.curve.outputs and abs(sides.mean()) == 1
    ]


def _idle_options(fit: Estimate) -> list[str]:
    """Name what the user stated and the chosen model has no place for."""
    if fit.resolved is None:
        return []
    problem = fit.problem
    stated = problem.population is not None and problem.options["population"] != "auto"
    if stated and not problem.model.population.inputs:
        return ["population= plays no part: exact inputs and set points have no population."]
    return []
