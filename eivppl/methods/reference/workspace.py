"""What the parts of the PyMC model share while it is built: names, numbers and unknowns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from eivppl.methods.reference.tracing import Tensor
from eivppl.model.density import Model
from eivppl.numerics.arrays import Values


def variable_name(model: Model, wanted: str) -> str:
    """Return a name for one of our own variables that PyMC accepts and no parameter has."""
    name = wanted.replace("/", "_").replace("::", "_")
    while name in model.names:
        name += "_"
    return name


@dataclass
class Workspace:
    """Hands out names and tensors.

    Attributes
    ----------
    swappable : bool
        Whether numbers become shared variables, so that a compiled model can take other data.
        Otherwise they are constants, which PyTensor folds into a faster gradient.
    """

    model: Model
    swappable: bool = False
    shared: list[Tensor] = field(default_factory=list)

    def name(self, wanted: str) -> str:
        return variable_name(self.model, wanted)

    def hold(self, value: Values, dtype: str = "float64") -> Tensor:
        """Return numbers that depend on the data as a tensor."""
        array = np.array(value, dtype=dtype, order="C")
        if not self.swappable:
            return pt.constant(array, dtype=dtype)
        self.shared.append(pytensor.shared(array, shape=array.shape))
        return self.shared[-1]

    def steps(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """Add what the sampler moves: a departure from the mode, in about two standard errors.

        Its default start and jitter then suit any units and any data. PyMC's own means to that
        end cost too much: `initval` rules out `pm.do` and `pm.compute_log_likelihood`, and a
        transform cannot hold shared data.
        """
        return pm.Flat(self.name(f"{name}_step"), shape=shape)

    def unknown(self, name: str, centre: Values, scale: Values, transform: Any = None) -> Tensor:
        """Add the variable centre + scale × steps, or what a PyMC transform takes that back to."""
        steps = self.steps(name, np.shape(centre))
        free = self.hold(centre) + self.hold(scale) * steps
        if transform is None:
            return pm.Deterministic(name, free)
        pm.Potential(self.name(f"{name}_jacobian"), transform.log_jac_det(free).sum())
        return pm.Deterministic(name, transform.backward(free))

    def prior(self, name: str, distribution: Tensor, value: Tensor) -> None:
        pm.Potential(self.name(f"{name}_prior"), pm.logp(distribution, value))
