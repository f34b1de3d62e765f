"""The parts of a problem that not every method can honour."""

from dataclasses import replace
from enum import Enum

import numpy as np

from eivppl.model.noise.formula import SdFormula
from eivppl.model.problem import Problem
from eivppl.model.rows import Model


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
    SD_UNKNOWNS = "unknowns in an Sd ({unknowns}), other than one factor on sy or on every sd"
    VARYING_SD = "an Sd that depends on a true value"
    SX_FACTOR = "an unknown in the Sd of an input"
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
        and not all(replace(c, formula=None).gaussian for c in outputs),
        Feature.BERKSON: any(reading.berkson for reading in problem.readings.values()),
        Feature.ASYMMETRIC_INPUT: any(c.upper_sd is not None for c in inputs),
        Feature.PRIOR_SX: any(c.level and not np.any(c.within) for c in inputs),
        Feature.FLEXIBLE_CURVE: not model.meaningful,
        Feature.SD_UNKNOWNS: not _unknowns_are_levels(model),
        Feature.VARYING_SD: any(c.varies for c in model.channels),
        Feature.SX_FACTOR: any(c.formula and c.estimated for c in inputs),
    }
    name = "Student-t" if law.quadratic else law.name
    unknowns = dict.fromkeys(n for c in model.channels for f in c.formulas for n in f.coefficients)
    words = {"law": name, "unknowns": ", ".join(unknowns)}
    return {feature: feature.value.format(**words) for feature, has in found.items() if has}


def _unknowns_are_levels(model: Model) -> bool:
    """Say whether each unknown of an `Sd` is a factor that replicates or residuals can give."""
    unknown = [c for c in model.channels if c.formula and c.estimated]
    if not all(_is_factor(formula) for c in unknown for formula in c.formulas):
        return False
    pooled = {c.levels for c in unknown if c.pooled_level}
    guessed = {c.levels for c in model.inputs if c in unknown} - pooled
    return not guessed or len({c.levels for c in model.channels}) == 1


@np.errstate(all="ignore")
def _is_factor(formula: SdFormula) -> bool:
    (name, *others), starts = formula.coefficients, formula.starts
    return not (others or formula.units) and all(
        np.allclose(formula({name: k * starts[name]}) / k, formula(starts)) for k in (1e-6, 1e6)
    )
