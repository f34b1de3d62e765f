"""The size of each variable's noise, which may follow true values."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from eivppl.model.noise.channel import Channel
from eivppl.model.noise.formula import SdFormula
from eivppl.reference.curves import curve_tensors
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace

type Variables = Mapping[str, Tensor]


class Sds:
    """Works out sds from the noise `levels`, and from the `true` values in the data's units."""

    def __init__(self, space: Workspace, levels: Variables, true: Variables) -> None:
        self.space, self.levels, self.true = space, levels, true

    def _evaluated(self, formula: SdFormula, true: Variables) -> Tensor:
        x = [
            true[variable]
            if variable and variable in true
            else self.space.hold(self.space.column(variable or name))
            for name, variable in zip(formula.formula.inputs, formula.latent, strict=True)
        ]
        return curve_tensors(formula.formula, x, [self.levels[n] for n in formula.coefficients])[0]

    def factor(self, channel: Channel) -> Tensor:
        """Return what multiplies the stated sd: a formula, which can be negative, or a level."""
        if channel.formula:
            return self._evaluated(channel.formula, self.true)
        return self.levels[channel.level] if channel.level else pt.constant(np.float64(1))

    def factor_at_readings(self, channel: Channel) -> Tensor:
        """Return the same without true values. A row where that is no sd gets the least one."""
        if not channel.formula:
            return self.factor(channel)
        factor = self._evaluated(channel.formula, {})
        return pt.switch(factor > 0, factor, pt.switch(factor > 0, factor, np.inf).min())

    def noise(self, channel: Channel) -> Tensor:
        return self.space.hold(channel.sd) * self.factor(channel)

    def widened(self, sd: Tensor, channel: Channel) -> Tensor:
        """Add the intrinsic scatter, and the part of that which grows with the signal."""
        more = [self.levels[channel.scatter]] if channel.scatter else []
        more += [self._evaluated(channel.growth, self.true)] if channel.growth else []
        return pt.sqrt(sum((part**2 for part in more), sd**2)) if more else sd
