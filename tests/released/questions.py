"""What is asked of a saved fit, through documented names alone, with answers as plain data."""

import numpy as np
import xarray as xr

STORED_LEVELS = (0.68, 0.9, 0.95, 0.99)


def bent(x, a, b):
    """The curve of the fits whose curve is a Python function."""
    return a + b * x + 0.1 * x**2


def function_of(name):
    """Return what `ev.load` needs as `curve` for the fit of this name."""
    return bent if name.startswith("function") else None


def plain(value):
    """Return a value as dicts, lists, text and numbers."""
    if isinstance(value, xr.Dataset):
        return {name: plain(array.values) for name, array in value.variables.items()}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def stored(fit):
    """Return what a file must give without its curve being evaluated."""
    names = (
        *("method", "parameters", "estimates", "stderr", "covariance", "interval_kind", "notes"),
        *("log_likelihood", "statistics", "diagnostics", "acceptance", "restored"),
        *("converged", "failure", "seed", "seconds", "evaluations"),
    )
    found = {name: getattr(fit, name) for name in names}
    found["intervals"] = {str(level): fit.interval(level) for level in STORED_LEVELS}
    found["population"] = fit.population and {
        "weights": fit.population.weights,
        "means": fit.population.means,
        "sds": fit.population.sds,
        "density": fit.population.density(np.array([2.0, 3.5])),
    }
    found["chains"] = fit.chains and {name: _outline(v) for name, v in fit.chains.items()}
    tree = fit.to_datatree()
    found["datatree"] = {
        group: {name: _outline(array.values) for name, array in tree[group].data_vars.items()}
        for group in ("observed_data", "constant_data", "posterior", "iterates")
        if group in tree
    }
    if "reduced_chi_square" in fit.statistics and fit.method in ("naive", "odr"):
        found["stderr_scaled_by_chi_square"] = fit.stderr_scaled_by_chi_square
    return plain(found)


def _outline(values):
    """Stand in for a long array by a few numbers that also depend on its order."""
    flat = np.nan_to_num(np.ravel(values).astype(float))
    ramp = np.linspace(1, 2, flat.size)
    return {"shape": values.shape, "first": flat[0], "moment": np.mean(ramp * flat**2)}


def _interval(fit, new):
    lower, upper = np.transpose(list(fit.interval(0.8).values()))
    return {"stderr": list(fit.stderr.values()), "lower": lower, "upper": upper}


def _pointwise(fit, new):
    (values,) = fit.to_datatree(log_likelihood=True)["log_likelihood"].data_vars.values()
    return {"estimate": values.mean(("chain", "draw")).values}


# What is worked out afresh from the file. `new` holds each case's own arguments.
QUESTIONS = {
    "interval": _interval,
    "predict": lambda fit, new: fit.predict(new["x"], level=0.9),
    "predict_from_reading": lambda fit, new: fit.predict_from_reading(new["x"], **new["reading"]),
    "predict_new_y": lambda fit, new: fit.predict_new_y(
        new["x"], **new["reading"], **new["y_noise"]
    ),
    "predict_true_input": lambda fit, new: fit.predict_true_input(new["y"], **new["inverse"]),
    "derive": lambda fit, new: fit.derive(new["quantity"]),
    "pointwise_log_likelihood": _pointwise,
}
