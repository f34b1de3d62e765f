"""Writing a fit. docs/predictions.md describes the format."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from eivppl.curves.saving import describe_curve
from eivppl.data.names import tidy
from eivppl.files import check_writable, write_netcdf
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.mode import Mode
from eivppl.model.laws.base import NoiseLaw
from eivppl.model.options import OPTION_TYPES
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.problem import Problem
from eivppl.results.estimate import Estimate
from eivppl.results.restored import restored
from eivppl.results.saving.absent import AbsentCurve, describe_law
from eivppl.results.saving.codec import FORMAT, VERSION, Encoder

USUAL_LEVELS = (0.68, 0.9, 0.95, 0.99)
# Named one by one, so that a change to the classes does not change the format unnoticed.
FIT_FIELDS = (
    *("coordinates", "root", "draws", "interval_kind"),
    *("warmup", "offsets", "acceptance", "ignores_input_noise", "absorbs_input_noise", "extended"),
    *("log_likelihood", "statistics", "diagnostics", "notes", "failure", "method", "seed"),
    *("seconds", "evaluations"),
)
RESOLVED_FIELDS = ("start", "near", "effort", "choices", "unshown")
# The mode of the posterior, and that without the scatter which the data do not show.
MODES = ("mode", "estimate")
POINT_FIELDS = ("coordinates", "value", "log_likelihood", "error", "converged")
DERIVATIVE_FIELDS = ("gradient", "information", "metric")


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _key(name: str) -> str:
    return tidy(name.strip("`"))


def _options(problem: Problem) -> dict[str, Any]:
    """Return the options, with nothing that refers to a file or to a library's own objects."""

    def labels(given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: labels(value) for name, value in given.items()}
        return given if isinstance(given, str | None) else problem.sources.text(given, "labels")

    options = problem.options | {
        "covariance": problem.covariances or None,
        "replicates": {name: list(names) for name, names in problem.sources.replicates.items()},
        "y": problem.curve.outputs,
        "parameters": None,
    }
    law = options["response"]
    if isinstance(law, NoiseLaw) and type(law) not in OPTION_TYPES.values():
        options["response"] = describe_law(law)
    return options | {name: labels(options[name]) for name in ("limit", "group")}


def _valley(posterior: Posterior) -> dict[str, Any]:
    return {"basis": posterior.basis, "theta": posterior.valley.theta}


def _resolved(resolved: Resolved) -> dict[str, Any]:
    own = _fields(resolved, RESOLVED_FIELDS)
    return own | _valley(resolved.posterior) | {"priors": resolved.posterior.priors}


def _mode(mode: Mode) -> dict[str, Any]:
    point = _fields(mode.point, POINT_FIELDS) | _fields(mode.point.derivatives, DERIVATIVE_FIELDS)
    return point | _valley(mode.posterior) | _fields(mode, ("effort", "exact", "unidentified"))


def _estimates(fit: Estimate) -> xr.Dataset:
    levels = sorted({*USUAL_LEVELS, *fit.known.get("intervals", ())})
    ends = np.array([list(fit.interval(level).values()) for level in levels])
    return xr.Dataset(
        {
            "estimate": ("parameter", list(fit.estimates.values())),
            "stderr": ("parameter", list(fit.stderr.values())),
            "covariance": (("parameter", "parameter_"), fit.covariance),
            "lower": (("level", "parameter"), ends[..., 0]),
            "upper": (("level", "parameter"), ends[..., 1]),
        },
        coords={"parameter": list(fit.estimates), "level": levels},
    )


def save(fit: Estimate, path: str | PathLike[str]) -> None:
    check_writable(path)
    problem, model, encode = fit.problem, fit.model, Encoder()
    curve, population, sources = problem.curve, model.population, problem.sources
    if isinstance(curve, AbsentCurve):
        description = curve.description
    else:
        description = describe_curve(curve) | {"identified": curve.identified}
    record = {
        "columns": {_key(name): values for name, values in sources.used.items()},
        "units": {_key(name): str(u) for name, u in sources.units.items() if u is not None},
        "options": _options(problem),
        "model": {
            "names": model.names,
            "scatter": [channel.scatter for channel in model.outputs.channels],
            "correlated": model.outputs.follows_inputs,
            "population": {"parts": population.components}
            | _fields(population, ("centre", "spread", "known", "has_prior"))
            if population.inputs
            else None,
        },
        "fit": _fields(fit, FIT_FIELDS),
        "resolved": fit.resolved and _resolved(fit.resolved),
        **{key: fit.resolved and (mode := problem.known(key)) and _mode(mode) for key in MODES},
        "chains": None if model.meaningful else fit.chains,
    }
    attrs = {
        "format": FORMAT,
        "format_version": VERSION,
        "written_by": f"eivppl {version('eivppl')}",
        "curve": json.dumps(description),
        "record": json.dumps({name: encode(part) for name, part in record.items()}),
    }
    groups = {"estimates": _estimates(fit), "restored": restored(fit), "arrays": encode.arrays}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
    write_netcdf(tree, path)
