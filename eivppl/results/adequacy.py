"""Notes on whether the fitted curve is the answer: a pattern that it leaves, or an equal rival."""

from dataclasses import replace

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.start.least_squares import Trial
from eivppl.inference.start.residuals import Pattern, beyond, find_pattern, with_input_noise
from eivppl.inference.start.search import theta_box
from eivppl.inference.start.terms import find_terms, is_relabelling
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import minimise
from eivppl.results.estimate import Estimate

# In sds of the input: how much of a residual is put down to input noise if nothing is integrated.
UNCORRECTED_REACH = 2.5
# In standard errors: how far a second solution lies from the first, and its curve from the fit's.
FAR, ALIKE = 4.0, 1.0


def residual_pattern(fit: Estimate) -> Pattern | None:
    """Test a fit's standardised residuals for a pattern along its inputs.

    Input noise leaves a pattern of its own about the true curve. The test on the measured inputs
    allows for that roughly, and what it finds is confirmed on residuals that have none.
    """
    model, inputs = fit.model, len(fit.model.inputs)
    if fit.problem.covariances or not np.isfinite(fit.coordinates).all():
        return None
    # A run of wild rows is a pattern too, which heavy tails would hide.
    channels = tuple(replace(channel, wild=None) for channel in model.outputs.channels)
    model = replace(model, outputs=replace(model.outputs, channels=channels))
    coordinates = model.layout.carried(fit.model.layout, fit.coordinates)
    conditional = model.at(coordinates)
    measured = conditional.terms(np.zeros(inputs))
    roots = finite_or(np.sqrt(_by_output(measured, measured.weights)), 0.0)

    def standardised(z: Array) -> Array:
        terms = conditional.terms(z)
        scores = _by_output(terms, terms.scores).reshape(len(roots), -1, model.rows)
        return np.asarray(scores / roots[:, None])

    residuals, carried = with_input_noise(standardised, inputs)
    sds, integrated = np.hypot(1.0, carried), bool(inputs) and fit.resolved is not None
    allowance = carried * (0.5 if integrated else UNCORRECTED_REACH)
    pattern = find_pattern(model, beyond(residuals, allowance) / sds, measured.f)
    if pattern is None or not integrated:
        return pattern
    # A row's expected score has mean zero at every measured input, whatever the noise.
    scores = Likelihood(model, fit.likelihood().effort).expected_scores(coordinates)
    return find_pattern(model, finite_or(scores * sds / roots, 0.0), measured.f)


def _by_output(terms: Terms, values: list[Array]) -> Array:
    return np.array([np.broadcast_to(value, terms.f.shape[1:]) for value in values])


def pattern_note(fit: Estimate) -> list[str]:
    """Say that the curve leaves a pattern, if it does."""
    if (pattern := residual_pattern(fit)) is None:
        return []
    where = ""
    if pattern.span:
        lower, upper = pattern.span
        digits = 3 + int(np.log10(max(abs(upper) / (upper - lower or np.inf), 1.0)))
        ends = " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in pattern.span))
        where = f", plainest at {pattern.input} = {ends}"
    hidden = any(c.estimated or c.name in fit.scattered for c in fit.model.outputs.channels)
    return [
        f"The residuals of {pattern.output} follow a pattern along {pattern.input}{where}. Either "
        "the curve does not describe the data, or the search missed its best fit and needs start=. "
        f"Do not trust the intervals{', or take this misfit for noise or scatter' * hidden}."
    ]


def second_solution(fit: Estimate) -> list[str]:
    """Name other values of θ that give the same fit, if the start search came upon any."""
    ties, layout = fit.problem.known("ties"), fit.model.layout
    if ties is None or fit.failure:
        return []
    theta, errors = fit.coordinates[layout.theta], np.linalg.norm(fit.root[layout.theta], axis=1)

    def far(others: Array) -> Array:
        return np.asarray(others[(np.abs(others - theta) > FAR * errors).any(axis=1)])

    if not len(ties := far(ties)):
        return []
    # Fitting the fitted curve itself gives the rival that suits this method's estimate.
    trial = Trial(fit.model, fit.model.rows, {})
    terms = find_terms(trial)
    ties = ties[[not is_relabelling(theta, tie, errors, terms) for tie in ties]]
    if not len(ties):
        return []
    noise = trial.cost(theta[None])[0] / fit.model.observations
    trial.target = trial.curve.value(trial.z, theta[:, None, None])
    found = minimise(lambda t, _: trial.linearise(t), ties, theta_box(fit.problem), 1e-6, 30)
    for other in far(found.theta[found.cost <= ALIKE * noise + 1e-12]):
        if not (is_relabelling(theta, other, errors, terms) or _is_alias(trial, theta, other)):
            pairs = zip(layout.parameters, other, strict=True)
            return [
                "A second solution fits the data equally well: "
                f"{', '.join(f'{name} = {value:.4g}' for name, value in pairs)}. Only outside "
                "knowledge can choose between the two; state it in bounds= or start=."
            ]
    return []


def _is_alias(trial: Trial, theta: Array, other: Array) -> bool:
    """Say whether another curve meets this one at the rows only by wiggling between them."""
    roughness = trial.roughness(np.array([theta, other]))
    return bool(roughness[1] > 1.2 * roughness[0])
