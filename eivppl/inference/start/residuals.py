"""Whether a curve leaves anything but noise: the test for a pattern along a model's inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Indices, finite_or
from eivppl.numerics.patterns import strongest_pattern

PATTERN_LEVEL = 2e-4
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Pattern:
    """Residuals that lie to one side over `span` of an input, or that swing if it is None."""

    output: str
    input: str
    span: tuple[float, float] | None


def along_inputs(model: Model) -> Iterator[tuple[int, int, Indices, Array]]:
    """Yield each output and input, with the measured rows in that input's order, and its values.

    Rows that share a value are shuffled, in a way that does not depend on the table's order.
    """
    rows = model.representative_rows(model.rows)
    for index, x in enumerate(model.curve.inputs(np.zeros(len(model.inputs)))):
        order = rows[np.argsort(x[rows], kind="stable")] if index else rows
        values = x[order]
        if (values[1:] == values[:-1]).any():
            order = order[np.lexsort([np.random.default_rng(0).random(len(x)), values])]
        for output, channel in enumerate(model.outputs.channels):
            seen = order if channel.present is None else order[channel.present[order]]
            if len(seen) >= FEWEST_ROWS and x[seen[-1]] > x[seen[0]]:
                yield output, index, seen, values if seen is order else x[seen]


def with_input_noise(residuals_at: Callable[[Array], Array], inputs: int) -> tuple[Array, Array]:
    """Return residuals (outputs, rows) at the measured inputs, and the sd that input noise adds.

    `residuals_at` takes z, of shape (noisy inputs, points, 1). Chords serve in place of slopes,
    which miss turning points and jumps.
    """
    z = np.eye(inputs, 2 * inputs + 1, 1) - np.eye(inputs, 2 * inputs + 1, inputs + 1)
    residuals = residuals_at(2 * z[..., None])
    centre, variance = residuals[:, 0], np.zeros(residuals[:, 0].shape)
    for i in range(1, inputs + 1):
        up, down = (finite_or(np.abs(residuals[:, k] - centre), 0.0) for k in (i, i + inputs))
        variance += np.maximum(up, down, out=up) ** 2
    return finite_or(centre, 0.0).copy(), np.sqrt(variance) / 2


def beyond(residuals: Array, allowance: Array) -> Array:
    """Return what is left of residuals once each has been excused so much."""
    return np.asarray(residuals - residuals.clip(-allowance, allowance))


def find_pattern(model: Model, residuals: Array, fitted: Array) -> Pattern | None:
    """Test standardised residuals (outputs, rows) for a pattern along each input.

    They need only be independent with mean zero. Noise that is larger than stated, or that grows
    with the `fitted` values, and a few wild rows make no pattern.
    """
    tests = []
    for output, index, rows, x in along_inputs(model):
        own = residuals[output, rows]
        own = own / max(float(np.sqrt(own @ own / len(own))), 1.0)
        channel = model.outputs.channels[output]
        continuous = not channel.family.discrete and channel.side is None
        chance, run = strongest_pattern(x, own, fitted[output, rows], continuous)
        names = channel.name, model.curve.curve.inputs[index]
        tests.append((chance, Pattern(*names, run and (float(x[run][0]), float(x[run][-1])))))
    chance, pattern = min(tests, key=lambda test: test[0], default=(1.0, None))
    return pattern if chance * len(tests) < PATTERN_LEVEL else None
