"""Locating the discontinuities of many functions of one variable at once."""

from collections.abc import Callable

import numpy as np

from eivppl.numerics.adaptive import Panels
from eivppl.numerics.arrays import Array, Indices

PIECES = 16
ROUNDS = 10
# Relative to the function's value. A smaller step may be rounding error.
SMALLEST_JUMP = 1e-9
_POINTS = np.arange(-1, PIECES + 2)[:, None] / PIECES


def locate(function: Callable[[Array, Indices], Array], cells: Panels) -> Panels:
    """Narrow each cell to a jump inside it, and drop the cells that have none.

    `function(points, lines)` returns (outputs, points, cells). Each round keeps the piece whose
    rise differs most from its neighbours'. That excess shrinks with the piece where the function
    is continuous, grows at a pole, and stays the same only at a jump.
    """
    last = np.zeros(len(cells.line))
    for remaining in reversed(range(ROUNDS)):
        if not len(cells.line):
            break
        points = cells.left + _POINTS * (cells.right - cells.left)
        values = function(points, cells.line)
        rises = np.diff(values, axis=1)
        excess = np.abs(rises[:, 1:-1] - (rises[:, :-2] + rises[:, 2:]) / 2)
        excess = np.where(excess > SMALLEST_JUMP * np.abs(values[:, 1:-2]), excess, 0.0).max(axis=0)
        piece, each = excess.argmax(axis=0) + 1, np.arange(len(last))
        size = excess[piece - 1, each]
        kept = (size > last / 8) & (size < np.inf)
        if not remaining:
            rise = np.fmax.reduce(np.abs(rises[:, piece, each]))
            kept &= (np.abs(size - last) < 0.01 * size) & (rise > size / 2)
        cells = Panels(cells.line, points[piece, each], points[piece + 1, each])[kept]
        last = size[kept]
    return cells
