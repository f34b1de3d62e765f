"""What the parts of the PyMC model share while it is built: names, numbers and unknowns."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from eivppl.inference.choice.resolve import resolve
from eivppl.model.noise.channel import Channel
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.quiet import ignoring_warnings
from eivppl.reference.measurements import Measurements
from eivppl.reference.tracing import Tensor
from eivppl.results.datatree import unused_name

_PYTENSOR = threading.RLock()


@contextmanager
def pytensor_turn(**flags: Any) -> Iterator[None]:
    """Use PyTensor under these flags, one thread at a time: its settings are the process's."""
    with _PYTENSOR, pytensor.config.change_flags(**flags), ignoring_warnings("Loop fusion failed"):
        yield


class Stored(NamedTuple):
    """PyMC's names for the variables whose draws make a fit.

    Attributes
    ----------
    quantities : dict
        By our own name, those of θ and the noise levels.
    offsets : list
        Those of each noisy input's z.
    population : list
        Those of a learned population. For each part, `location` is the first input's standardised
        mean and `shape` holds the rest of its parameters, in the order of `Population`. With one
        input that is the log of its sd. A mixture has `weights` too.
    """

    quantities: dict[str, str]
    offsets: list[str]
    population: list[str]

    @classmethod
    def of(cls, model: Model) -> "Stored":
        taken: set[str] = set()
        kinds = ["location", "shape", "weights"][: 2 + (model.population.components > 1)]
        return cls(
            {name: _claim(name, taken) for name in model.names},
            [_claim(f"{channel.name}_offset", taken) for channel in model.inputs],
            [_claim(f"population_{kind}", taken) for kind in kinds if model.population.size],
        )

    @property
    def coordinates(self) -> list[str]:
        return [*self.quantities.values(), *self.population]

    @property
    def all(self) -> list[str]:
        return [*self.coordinates, *self.offsets]


def _claim(wanted: str, taken: set[str]) -> str:
    """Return a name that PyMC accepts and that is not taken, and take it."""
    name = unused_name(re.sub("/|::|:$", "_", wanted), taken)
    taken.add(name)
    return name


@dataclass
class Workspace:
    """Hands out names, tensors and the measurements.

    Attributes
    ----------
    model : Model
        What was chosen for the problem, and the coordinates. No measurement is read from it.
    swappable : bool
        Whether numbers become shared variables, so that a compiled model can take other data.
        Otherwise they are constants, which PyTensor folds into a faster gradient.
    stated, channels : dict
        Each input and output, worked out from its `measurements`. In `channels`, error bars that
        are taken at the true value have given way to their formula.
    """

    problem: Problem
    model: Model
    swappable: bool = False
    shared: list[Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.stored, self.choices = Stored.of(self.model), resolve(self.problem).choices
        self._taken = set(self.stored.all)
        described = self.problem.channels | {c.name: c for c in self.model.channels}
        self.measurements = {name: Measurements.of(self.problem, name) for name in described}
        self.stated = {
            name: self.measurements[name].channel(channel, self.model.rows)
            for name, channel in described.items()
        }
        self.channels = self.stated | {
            name: replace(self.stated[name], sd=1.0) for name in self.choices.error_bars
        }

    @property
    def outputs(self) -> list[Channel]:
        return [self.channels[name] for name in self.problem.curve.outputs]

    def column(self, name: str) -> Array:
        """Return what a name in a formula is in the table, for each row or group."""
        problem = self.problem
        if name not in self.channels and name in problem.sources:
            return problem.sources.numbers(name)[problem.units.first]
        # The only input can be called x, whatever its name.
        channel = self.channels.get(name) or self.channels[problem.curve.inputs[0]]
        return np.asarray(np.exp(channel.observed) if channel.logarithmic else channel.observed)

    def axis(self, i: int) -> tuple[Array, Values]:
        """Return the origin and the unit of a noisy input's z, on the scale of its population."""
        curve, warp = self.model.curve, self.model.inputs[i].warp
        if warp:
            return warp.origin, warp.step
        return curve.centres[curve.noisy[i]], curve.scales[i]

    def name(self, wanted: str) -> str:
        """Return a name for a new variable."""
        return _claim(wanted, self._taken)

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
