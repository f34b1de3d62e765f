"""The parts of a problem that not every method can honour."""

from enum import Enum

import numpy as np

from eivppl.model.problem import Problem


class Feature(Enum):
    CORRELATED_ROWS = "errors correlated between rows"
    CORRELATED_ERRORS = "correlated x and y errors"
    INPUT_LIMITS = "limits on an input"
    OUTPUT_LIMITS = "limits on an output"
    DISCRETE = "a binary or count response"
    OTHER_NOISE = "{law} noise"
    UNKNOWN_SHAPE = "limits or {law} noise with an estimated sy or nu"
    BERKSON = "Berkson errors"
    ASYMMETRIC_INPUT = "asymmetric errors on an input"
    PRIOR_SX = "an sx known only through a prior"
    FLEXIBLE_CURVE = "a curve whose parameters are not identified"
    MOVING_JUMP = "a jump that {} moves along a noisy input, since the curve's derivatives miss it"


# A method that works through the rows' own density honours whatever that holds, if it is smooth.
ROW_MODEL = frozenset(Feature) - {Feature.CORRELATED_ROWS, Feature.MOVING_JUMP}


def features(problem: Problem) -> dict[Feature, str]:
    """Return the features that a problem has, each with the words for it."""
    model, law = problem.model, problem.response
    inputs, outputs = model.inputs, model.outputs.channels
    found = {
        Feature.CORRELATED_ROWS: problem.covariances,
        Feature.CORRELATED_ERRORS: model.outputs.follows_inputs,
        Feature.INPUT_LIMITS: any(c.side is not None for c in inputs),
        Feature.OUTPUT_LIMITS: any(c.side is not None for c in outputs),
        Feature.DISCRETE: law.discrete,
        Feature.OTHER_NOISE: not (law.discrete or law.quadratic),
        Feature.UNKNOWN_SHAPE: any(c.levels for c in outputs)
        and not all(c.gaussian for c in outputs),
        Feature.BERKSON: any(reading.berkson for reading in problem.readings.values()),
        Feature.ASYMMETRIC_INPUT: any(c.upper_sd is not None for c in inputs),
        Feature.PRIOR_SX: any(c.level and not np.any(c.within) for c in inputs),
        Feature.FLEXIBLE_CURVE: not model.meaningful,
    }
    name = "Student-t" if law.quadratic else law.name
    return {feature: feature.value.format(law=name) for feature, has in found.items() if has}
