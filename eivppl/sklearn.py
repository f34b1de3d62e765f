"""`fit` as a scikit-learn estimator. This module needs the extra `eivppl[sklearn]`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from eivppl.api import fit
from eivppl.data.names import tidy
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.results.datatree import unused_name


class EIVRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Regression with noisy inputs, for pipelines and cross-validation.

    The inputs are named after a DataFrame's columns. Those of an array are x0, x1, ..., or x if
    there is only one. The output is y.

    Parameters
    ----------
    curve : str, function, Network, Kernel or Spline, optional
        By default, linear in every input, with the coefficients intercept, b0, b1, ... A column
        with one of those names, or y, is then known to `fit_` and `options` with a _ after it.
    sx : number, Sd, sequence or dict
        The sd of the input noise: for all inputs, for each in turn, or by name. It is in the
        units that reach this step of a pipeline, after any scaling. It must be given. In an `Sd`,
        x is the input's own true value.
    sy : number or Sd, optional
        Estimated if left out.
    method : str or Method
    inputs : {"true", "measured"}
        What `predict` is given. For "true" it returns the curve. For "measured" it returns the
        mean of a new y, which is what scores well on held-out rows as noisy as the rest.
    options : dict, optional
        Other options of `Problem`, such as `bounds`, `population` or `adapt`.
    random_state : int, optional
        For the methods that use random numbers.

    Attributes
    ----------
    fit_ : Fit
        With the estimates, their errors, and bands for the curve.
    """

    def __init__(
        self,
        curve: Any = None,
        *,
        sx: Any = None,
        sy: Any = None,
        method: Any = "auto",
        inputs: str = "true",
        options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.curve, self.sx, self.sy, self.method = curve, sx, sy, method
        self.inputs, self.options, self.random_state = inputs, options, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to measured inputs X, of shape (rows, inputs), and outputs y."""
        if self.inputs not in ("true", "measured"):
            raise InputError(f'inputs must be "true" or "measured", not {self.inputs!r}')
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        columns = self._columns(X)
        if "y" in columns:
            raise InputError("y is the output's name; rename that column of X")
        curve, options = self.curve, dict(self.options or {})
        if curve is None:
            intercept, *slopes = options["parameters"] = self._coefficients()
            terms = (f"{slope} * `{name}`" for slope, name in zip(slopes, columns, strict=True))
            curve = f"y ~ {intercept} + {' + '.join(terms)}"
        self.fit_ = fit(
            curve,
            columns | {"y": y},
            sx=self._by_name(self._names()),
            sy=self.sy,
            method=self.method,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            **options,
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return the curve at X, or the mean of a new y if `inputs` is "measured"."""
        check_is_fitted(self)
        columns = self._columns(validate_data(self, X, reset=False))
        predict = self.fit_.predict if self.inputs == "true" else self.fit_.predict_new_y
        return np.asarray(predict(columns)["estimate"])

    def _coefficients(self) -> list[str]:
        return ["intercept", *(f"b{index}" for index in range(self.n_features_in_))]

    def _names(self) -> dict[str, str]:
        """Return what the curve calls each feature."""
        count = self.n_features_in_
        numbered = ["x"] if count == 1 else [f"x{index}" for index in range(count)]
        names = {name: name for name in getattr(self, "feature_names_in_", numbered)}
        if self.curve is None:
            for name in names:
                taken = {
                    "",
                    "y",
                    *self._coefficients(),
                    *(v for k, v in names.items() if k != name),
                }
                names[name] = unused_name(tidy(name).replace("`", "'"), taken)
        return names

    def _columns(self, X: Array) -> dict[str, Array]:
        return dict(zip(self._names().values(), X.T, strict=True))

    def _by_name(self, names: dict[str, str]) -> Mapping[str, Any]:
        if isinstance(self.sx, Mapping):
            return {names.get(name, str(name)): sd for name, sd in self.sx.items()}
        sds = list(self.sx) if np.ndim(self.sx) else [self.sx] * len(names)
        if self.sx is None or len(sds) != len(names):
            raise InputError(
                f"sx must give the sd of the noise on {', '.join(names)}: one number for all, or "
                f"one for each, with 0 for an exact input. It is {self.sx!r}."
            )
        return dict(zip(names.values(), sds, strict=True))
