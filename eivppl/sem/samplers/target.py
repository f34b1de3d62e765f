"""The distribution that the S-step draws from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from eivppl.model.laplace import conditional_mode
from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array, Indices, Values, total
from eivppl.numerics.gaussian import Gaussian, GaussianSum
from eivppl.numerics.rows import PerRow

MODE_STEPS = 12


@dataclass(frozen=True, eq=False)
class Landmarks(PerRow):
    """Gaussians that roughly match x* given x, and if it is known x* given x and y."""

    inputs: Gaussian
    conditional: Gaussian | None = None

    @classmethod
    def of(cls, conditional: Conditional, moments: Array) -> "Landmarks":
        """Match the mean and sd of z given x and y, (2, noisy inputs, rows)."""
        root = tuple((*[0.0] * i, 1 / sd) for i, sd in enumerate(moments[1]))
        inputs = conditional.envelope.merged()
        return cls(inputs, sound_or(Gaussian(tuple(moments[0]), root), inputs))

    @cached_property
    def defences(self) -> tuple[Gaussian, ...]:
        """The parts of the proposal that do not rely on the linearisation, with a mass of 0.3."""
        if self.conditional is None:
            return (self.inputs.scaled(1.0, 0.3),)
        wider = self.conditional.scaled(1.5, 0.15), self.conditional.scaled(3.5, 0.05)
        return *wider, self.inputs.scaled(1.0, 0.1)


def sound_or(fit: Gaussian, other: Gaussian) -> Gaussian:
    """Return Gaussians that are `fit` wherever that is finite."""
    sound = np.isfinite(total(fit.mean) + total(row[-1] for row in fit.root))
    if sound.all():
        return fit
    return Gaussian(
        tuple(np.where(sound, *pair) for pair in zip(fit.mean, other.mean, strict=True)),
        tuple(
            tuple(np.where(sound, *pair) for pair in zip(*rows, strict=True))
            for rows in zip(fit.root, other.root, strict=True)
        ),
    )


class Proposal(Protocol):
    """A distribution to propose from, which does not depend on the current state."""

    def draw(self, rng: np.random.Generator) -> Array:
        """Return one proposal for each draw, of shape (noisy inputs, *target.shape)."""

    def log_weight(self, z: Array) -> Array:
        """Return log(target / proposal), up to a constant for each row."""


class Target:
    """The conditional of the true inputs at the current θ, for every chain, draw and row.

    Its variable is z = (x* − x) / sx, of shape (noisy inputs, *shape), so a step of 1 is one
    measurement sd whatever the units. Evaluations of the curve are counted behind the scenes.

    Attributes
    ----------
    shape : tuple
        (chains, draws, rows).
    """

    def __init__(
        self,
        conditional: Conditional,
        shape: tuple[int, ...],
        landmarks: Landmarks | None = None,
        known: tuple[Array, Array] | None = None,
    ) -> None:
        self.conditional, self.shape = conditional, shape
        self._landmarks = landmarks
        # The M-step has already evaluated the outputs' density at the current position.
        self._known = known

    @property
    def landmarks(self) -> Landmarks:
        return self._landmarks or Landmarks(self.conditional.envelope.merged())

    def moved(self, conditional: Conditional, z: Array, output_density: Array) -> "Target":
        """Return the target at other coordinates, where the outputs' density at z is known."""
        return Target(conditional, self.shape, self._landmarks, (z, output_density))

    def guided_by(self, landmarks: Landmarks) -> "Target":
        """Return the same target with other proposals."""
        return Target(self.conditional, self.shape, landmarks, self._known)

    @property
    def position(self) -> Array | None:
        """Where the M-step left the draws."""
        return None if self._known is None else self._known[0]

    @property
    def rows(self) -> Indices:
        """The position in the data of each row."""
        return self.conditional.model.labels

    def output_density(self, z: Array) -> Array:
        if self._known is not None and z is self._known[0]:
            return self._known[1]
        return self.conditional.output_density(z)

    def log_density(self, z: Array) -> Array:
        """Return the log density up to a constant for each row; −inf where f is undefined."""
        return np.asarray(self.output_density(z) + self.conditional.input_density(z))

    def gradient(self, z: Array) -> Array:
        """Return the gradient of `log_density`, with the shape of z."""
        return self.conditional.gradient(self.conditional.terms(z, in_z=True))

    @cached_property
    def linearisation(self) -> Gaussian:
        """The Gaussian that results from linearising the curve near each row's mode."""
        base, known = self.landmarks.inputs, self.landmarks.conditional
        if known is None:
            fit = conditional_mode(self.conditional, base, base.mean, 0.02, MODE_STEPS)[1]
        else:
            fit = self.conditional.linearise(known.mean, base)[0]
        return sound_or(fit, base)

    @property
    def proposal(self) -> Proposal:
        """The paper's proposal: x* given x alone, which is N(x, sx²) under a flat population."""
        return _InputSide(self)

    @property
    def log_bound(self) -> Values:
        """The most that `proposal.log_weight` can be, for accept-reject."""
        return self.conditional.outputs.bound

    @property
    def linearised_proposal(self) -> Proposal:
        """A proposal that also heeds y: the linearisation, mixed with the paper's for safety."""
        # Kept here, it would make a cycle that holds the arrays of past iterations in memory.
        return _Linearised(self)

    def select(self, chains: Indices, rows: Indices, draws: int) -> "Target":
        """Return the target for some pairs of chain and row, with shape (1, draws, pairs)."""
        coordinates = self.conditional.coordinates
        coordinates = coordinates.reshape(len(coordinates), -1).take(chains, axis=1)
        return Target(self.conditional.model.take(rows).at(coordinates), (1, draws, len(rows)))


class _InputSide:
    def __init__(self, target: Target) -> None:
        self.target = target

    def draw(self, rng: np.random.Generator) -> Array:
        return self.target.conditional.envelope.draw(self.target.shape, rng)

    def log_weight(self, z: Array) -> Array:
        density, conditional = self.target.output_density(z), self.target.conditional
        return (
            density if conditional.model.normal_inputs else density + conditional.envelope_excess(z)
        )


class _Linearised:
    """The linearisation, wider Gaussians for skewed rows, and the input side for other modes.

    A chain sticks wherever its target's tail is heavier than the proposal's, as it is where limits
    leave a mixture's outer components in play. The widest Gaussian is there for such tails.
    """

    def __init__(self, target: Target) -> None:
        self.target, near, marks = target, target.linearisation, target.landmarks
        self.law = GaussianSum((near.scaled(1.05, 0.7), *marks.defences))

    def draw(self, rng: np.random.Generator) -> Array:
        return self.law.draw(self.target.shape, rng)

    def log_weight(self, z: Array) -> Array:
        return np.asarray(self.target.log_density(z) - self.law.log_density(z))
