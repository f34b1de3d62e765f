"""SIC along a path of λ, and choosing λ and the kernel's width."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.ridge.arguments import (
    MAX_RIDGES,
    MAX_WIDTHS,
    read_inputs,
    read_positive,
    read_rows,
    read_sds,
)
from eivppl.ridge.path import ENTRIES_PER_BLOCK, Noise, Path
from eivppl.ridge.spectrum import Spectrum, gaussian_kernel, within_limits

# The first is the default: it has the least regret in studies/sic.toml.
CRITERIA = ("leave-one-out", "corrected-sic", "sic")
DEFAULT_RIDGES, LEAST_DEFAULT_RIDGE = 50, 1e-4
# Multiples of the inputs' spread.
DEFAULT_WIDTHS = 2.0 ** np.arange(-3.5, 1.5, 0.5)


def sic(
    x: object, y: object, ridge: object, width: float = 1.0, *, sy: object, sx: object = 0.0
) -> Array:
    """Estimate kernel ridge's error J = E‖f̂ − f‖² − ‖f‖², in the kernel's norm, for each λ.

    Parameters
    ----------
    x : array
        The measured inputs, of shape (rows,) or (rows, inputs).
    y : array
    ridge : float or sequence of float
        λ in X = (K² + λI)⁻¹K.
    width : float
        The kernel is exp(−|x − x′|² / (2 width²)).
    sy : float or array
        The sd of the output noise, for all rows or for each.
    sx : float or array
        The sd of the input noise: one number, one for each input, or an array shaped like x.
        With 0 this is the slides' SIC. Otherwise it is corrected for input noise.

    Returns
    -------
    array
        Shaped like `ridge`.
    """
    points, values = read_rows(x, y)
    ridges = read_positive(ridge, "ridge", MAX_RIDGES)
    output_sds, input_sds = read_sds(sy, "sy", values.shape), read_sds(sx, "sx", points.shape)
    path = Path(Spectrum.of(points, read_positive(width, "width", 1).item()), values)
    noise = path.noise(output_sds, input_sds) if input_sds.any() else Noise(output_sds**2)
    scores = path.error(ridges, path.products(noise))
    return scores if np.ndim(ridge) else scores[0]  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, repr=False)
class KernelRidgeFit:
    """Kernel ridge at the λ and width that a criterion chose.

    Attributes
    ----------
    criterion : str
    ridge, width : float
    ridges, widths : array
        The values that were tried.
    scores : dict
        For each criterion that the stated noise allows, an array of shape (widths, ridges).
    choices : dict
        For each of them, the (ridge, width) that it would choose.
    coefficients : array
        α, one for each row.
    """

    criterion: str
    ridge: float
    width: float
    ridges: Array
    widths: Array
    scores: dict[str, Array]
    choices: dict[str, tuple[float, float]]
    coefficients: Array
    _centres: Array
    _weights: Array

    def predict(self, x: object) -> Array:
        """Return the fitted curve at points of shape (rows,) or (rows, inputs)."""
        points, inputs = read_inputs(x), self._centres.shape[1]
        if points.shape[1] != inputs:
            raise InputError(f"x must have the shape (rows, {inputs}), not {points.shape}")
        blocks = np.array_split(points, 1 + len(points) * len(self._weights) // ENTRIES_PER_BLOCK)
        return np.concatenate(
            [gaussian_kernel(block, self._centres, self.width) @ self._weights for block in blocks]
        )

    @property
    def notes(self) -> list[str]:
        """Warnings that a better choice may lie outside the values tried."""
        grids = ("ridge", self.ridge, self.ridges), ("width", self.width, self.widths)
        return [
            f"The chosen {name} is the {end} that was tried; a better one may lie beyond it."
            for name, chosen, tried in grids
            for end, value in (("smallest", tried.min()), ("largest", tried.max()))
            if len(tried) > 2 and chosen == value
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `eivppl sic --json` prints it."""
        return {
            "criterion": self.criterion,
            "ridge": self.ridge,
            "width": self.width,
            "choices": {n: {"ridge": r, "width": w} for n, (r, w) in self.choices.items()},
            "ridges": self.ridges.tolist(),
            "widths": self.widths.tolist(),
            "scores": {name: scores.tolist() for name, scores in self.scores.items()},
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        lines = [
            f"Kernel ridge on {len(self.coefficients):,} rows: {self.criterion} chose ridge "
            f"{self.ridge:.4g} and width {self.width:.4g}, "
            f"of {len(self.ridges)} × {len(self.widths)} tried.",
            "",
            f"{'criterion':<14}{'ridge':>12}{'width':>12}{'value':>12}",
        ]
        for name, (ridge, width) in self.choices.items():
            score = self.scores[name][self.widths == width][0, self.ridges == ridge][0]
            lines.append(f"{name:<14}{ridge:>12.4g}{width:>12.4g}{score:>12.4g}")
        return "\n".join([*lines, *[""] * bool(self.notes), *self.notes])


def kernel_ridge(
    x: object,
    y: object,
    ridge: object = None,
    width: object = None,
    *,
    criterion: str = CRITERIA[0],
    sy: object = None,
    sx: object = None,
) -> KernelRidgeFit:
    """Fit f̂ = Σ αᵢ K(·, xᵢ) by ridge, choosing λ and the width by a criterion.

    SIC's norm changes with the width, so its values at two widths cannot be compared. It chooses
    λ at each width, and those winners are compared by the same estimate in the norm Σ f(xᵢ)².

    Parameters
    ----------
    x, y, sy, sx
        As for `sic`. "sic" needs `sy`, and "corrected-sic" needs `sx` too.
    ridge : float or sequence of float, optional
        By default, 50 values from 1e-4 to rows².
    width : float or sequence of float, optional
        By default, ten values from 0.09 to 2 times the inputs' spread, as far as the rows allow.
    criterion : {"leave-one-out", "corrected-sic", "sic"}
    """
    if not isinstance(criterion, str) or criterion not in CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")
    points, values = read_rows(x, y)
    if ridge is None:
        ridge = np.geomspace(LEAST_DEFAULT_RIDGE, len(values) ** 2, DEFAULT_RIDGES)
    ridges = read_positive(ridge, "ridge", MAX_RIDGES)
    widths = _default_widths(points) if width is None else read_positive(width, "width", MAX_WIDTHS)

    # Only the latest is kept: one decomposition can take hundreds of megabytes.
    @lru_cache(maxsize=1)
    def path_at(width: float) -> Path:
        return Path(Spectrum.of(points, width), values)

    noises = {}
    if sy is not None or sx is not None or criterion != "leave-one-out":
        output_sds = read_sds(sy, "sy", values.shape)
        noises["sic"] = Noise(output_sds**2)
        if sx is not None or criterion == "corrected-sic":
            input_sds = read_sds(sx, "sx", points.shape)
            best = min(widths.tolist(), key=lambda width: path_at(width).pilot[0])
            noises["corrected-sic"] = path_at(best).noise(output_sds, input_sds)

    judged = [_judge(path_at(width), ridges, noises) for width in widths.tolist()]
    scores, choices = {}, {}
    for name in judged[0]:
        scores[name] = np.array([by_name[name][0] for by_name in judged])
        at = np.argmin([by_name[name][1] for by_name in judged])
        choices[name] = float(ridges[scores[name][at].argmin()]), float(widths[at])
    path = path_at(choices[criterion][1])
    spectrum, spectral = path.spectrum, path.spectral_coefficients(np.array(choices[criterion][:1]))
    return KernelRidgeFit(
        criterion,
        *choices[criterion],
        ridges,
        widths,
        scores,
        choices,
        spectrum.vectors @ spectral[0],
        spectrum.centres,
        spectrum.weights @ spectral[0],
    )


def _default_widths(points: Array) -> Array:
    """Scale the default widths, and leave out those that are too narrow for so many rows."""
    widths: Array = DEFAULT_WIDTHS * (np.sqrt(points.var(axis=0).sum()) or 1.0)
    while len(widths) > 1 and not within_limits(points, widths[0]):
        widths = widths[1:]
    return widths


def _judge(path: Path, ridges: Array, noises: dict[str, Noise]) -> dict[str, tuple[Array, float]]:
    """Return each criterion along the path, and its winner's standing among other widths."""
    errors = path.leave_one_out(ridges)
    judged = {"leave-one-out": (errors, float(errors.min()))}
    for name, noise in noises.items():
        products = path.products(noise)
        scores = path.error(ridges, products)
        judged[name] = scores, path.error_at_inputs(ridges[[scores.argmin()]], products).item()
    return judged
