"""An sd that is a formula of true values, columns and unknown coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from eivppl.curves.formula import Formula
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.rows import PerRow

type Levels = Mapping[str, Values]

# Operations beneath which a coefficient may have either sign.
SIGN_FREE = ("exp", "expm1", "expit", "tanh", "sin", "cos")


@dataclass(frozen=True, eq=False)
class SdFormula(PerRow):
    """A formula, divided by `reference`. Where it is not positive it is NaN: no density.

    Attributes
    ----------
    coefficients : tuple of str
        The names under which the formula's parameters are estimated.
    values : tuple of array
        Each of the formula's inputs as the table has it.
    latent : tuple of str or None
        For each of those, the variable whose true value takes its place, if there is one.
    starts : dict
        A start for each coefficient, at which `reference` is the formula at the readings.
    units : dict
        For each coefficient that may have either sign, a change in it that matters.
    """

    formula: Formula
    coefficients: tuple[str, ...]
    values: tuple[Array, ...]
    latent: tuple[str | None, ...]
    reference: Values = 1.0
    starts: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, float] = field(default_factory=dict)

    @property
    def variables(self) -> frozenset[str]:
        """The variables whose true values it depends on."""
        return frozenset(filter(None, self.latent))

    def __call__(self, levels: Levels, true: Levels | None = None) -> Array:
        """Evaluate at these true values. Without any, it is taken at the readings."""
        given = true or {}
        x = [given.get(name or "", v) for name, v in zip(self.latent, self.values, strict=True)]
        theta = [np.asarray(levels[name]) for name in self.coefficients]
        value = self.formula.value(x, theta)[0] / self.reference
        if true is None:
            # A count of 0 has no root to speak of, but its true value has.
            least = value.min(where=value > 0, initial=np.inf)
            return np.asarray(np.where(value > 0, value, least))
        return np.where(value > 0, value, np.nan)

    def elasticities(self, levels: Levels) -> Array:
        """Return ∂ log sd / ∂ coefficient at the readings, (coefficients, rows)."""
        theta = [np.full(1, levels[name]) for name in self.coefficients]
        value, jacobian = self.formula.jacobian(self.values, theta)
        return np.asarray(np.nan_to_num(jacobian[0] / value[0], posinf=0.0, neginf=0.0))

    @property
    def signed(self) -> dict[str, float]:
        """The coefficients that may be negative, each with its usual value: 1 for an exponent."""
        graph, usual = self.formula.graph, dict[str, float]()
        for index, name in enumerate(self.coefficients, len(self.values)):
            involved = graph.dependents([index])
            for operation, arguments, _ in map(graph.nodes.__getitem__, sorted(involved)):
                if operation == "power" and arguments[1] in involved:
                    usual.setdefault(name, 1.0 if arguments[0] < len(self.values) else 0.0)
                elif operation in SIGN_FREE:
                    usual.setdefault(name, 0.0)
        return usual


@np.errstate(all="ignore")
def started(
    formulas: Sequence[SdFormula], targets: Sequence[float], given: Mapping[str, float]
) -> list[SdFormula]:
    """Give the coefficients starts at which each sd is about its target, and each term matters."""
    signed = {name: value for formula in formulas for name, value in formula.signed.items()}
    names = dict.fromkeys(name for formula in formulas for name in formula.coefficients)
    starts = {name: given.get(name, signed.get(name, 1.0)) for name in names}
    sought = [name for name in names if name not in signed and name not in given]

    def misses(logs: Array) -> Array:
        trial, gaps = starts | dict(zip(sought, np.exp(logs), strict=True)), []
        for formula, target in zip(formulas, targets, strict=True):
            gaps.append(np.log(formula(trial) / target).mean())
            shares = np.abs(formula.elasticities(trial)).mean(axis=1)
            gaps += [
                0.1 * np.log(share * trial[name])
                for name, share in zip(formula.coefficients, shares, strict=True)
                if name in sought
            ]
        return np.asarray(np.nan_to_num(gaps, nan=1e3, posinf=1e3, neginf=-1e3))

    if sought:
        from scipy.optimize import least_squares

        logs = least_squares(misses, np.zeros(len(sought)), ftol=1e-14, xtol=1e-14).x
        starts |= dict(zip(sought, np.exp(logs).tolist(), strict=True))
    units: dict[str, float] = {}
    for formula in formulas:
        for name, slopes in zip(formula.coefficients, formula.elasticities(starts), strict=True):
            if name in signed:
                units.setdefault(name, 1 / float(slopes.std() or abs(slopes.mean()) or 1.0))
    return [replace(f, reference=f(starts), starts=starts, units=units) for f in formulas]
