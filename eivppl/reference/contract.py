"""The test that every noise law must pass, yours included."""

import numpy as np
from scipy.integrate import tanhsinh
from scipy.special import expit

from eivppl.model.laws.base import NoiseLaw
from eivppl.numerics.arrays import Array, Values

# The law is tried at its own quantiles, whatever its width, out to tails of 6e-6.
LOGITS = np.linspace(-12, 12, 96)
# In a logarithm or a ratio. A numerical integral or derivative of a right law is well within it.
TOLERANCE = 1e-5


@np.errstate(all="ignore")
def check_law(law: NoiseLaw) -> None:
    """Raise `AssertionError` unless a noise law's methods all describe one smooth density.

    That density must integrate to 1 and fall away from zero on both sides. `logcdf`, `logsf`,
    `ppf`, `dlogpdf` and any `pymc` are each compared with what follows from `logpdf`.

    Parameters
    ----------
    law : NoiseLaw
        Any of its `unknowns` are put at the typical values of their priors.

    Examples
    --------
    >>> from eivppl import StudentT
    >>> check_law(StudentT(4))
    """
    if not isinstance(law, NoiseLaw):
        raise AssertionError(f"check_law takes an instance of a NoiseLaw, not {law!r}")
    for name in vars(law).keys() & {"observed", "sd", "upper_sd", "trials", "scatter"}:
        raise AssertionError(f"{law.name}: a fit overwrites the attribute {name}, so rename it")
    law = law.typical()

    def require(fault: str, errors: Values, got: Values, expected: Values) -> None:
        errors, got, expected = np.broadcast_arrays(errors, got, expected)
        wrong = ~np.isclose(got, expected, TOLERANCE, TOLERANCE)
        for i in np.flatnonzero(wrong):
            raise AssertionError(
                f"{law.name}: {fault}. At an error of {errors.flat[i]:.6g} it gives "
                f"{got.flat[i]:.6g}, where {expected.flat[i]:.6g} is right"
            )

    def mass(low: Values, high: Values) -> Array:
        """Integrate each side of the peak by itself."""
        sides = [(side(low, 0), side(high, 0)) for side in (np.minimum, np.maximum)]
        return np.sum([tanhsinh(lambda e: np.exp(law.logpdf(e)), *s).integral for s in sides], 0)

    require("logpdf does not integrate to 1", np.inf, mass(-np.inf, np.inf), 1.0)
    errors = law.ppf(expit(LOGITS))
    below, above = np.log(mass(-np.inf, errors)), np.log(mass(errors, np.inf))
    require("logcdf is not the integral of logpdf", errors, law.logcdf(errors), below)
    require("logsf is not the integral of logpdf", errors, law.logsf(errors), above)
    require("ppf is not the inverse of logcdf", errors, below - above, LOGITS)
    around = np.append(errors, errors / 1000)
    step = 1e-4 * np.abs(around)
    slopes = (law.logpdf(around + step) - law.logpdf(around - step)) / (2 * step)
    if (slopes * np.sign(around) > TOLERANCE).any():
        raise AssertionError(f"{law.name}: the density must have one peak, at an error of zero")
    require("dlogpdf is not the slope of a smooth logpdf", around, law.dlogpdf(around), slopes)
    if law.has_pymc:
        # PyMC takes seconds to import.
        from eivppl.reference.noise import standard_log_density

        theirs = standard_log_density(law, errors)
        require("pymc is not the law of logpdf", errors, theirs, law.logpdf(errors))
