"""A fit in the form that ArviZ's functions take."""

from collections.abc import Container, Iterable, Mapping

import numpy as np
import xarray as xr

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.results.estimate import Estimate
from eivppl.results.pointwise import pointwise_log_likelihood
from eivppl.results.restored import restored

# The dimensions of our trees, and the one into which ArviZ stacks chains and draws.
DIMENSIONS = ("chain", "draw", "row", "sample")


def unused_name(wanted: str, taken: Container[str]) -> str:
    """Return a name, with as many underscores after it as make it new."""
    while wanted in taken:
        wanted += "_"
    return wanted


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Give each name one of its own that a DataTree, ArviZ and netCDF accept."""
    safe: dict[str, str] = {}
    given = dict.fromkeys(names).keys()
    for name in given:
        # To HDF5 a slash parts groups, and a dot is the group itself.
        taken = {*DIMENSIONS, ".", *safe.values(), *(given - {name})}
        safe[name] = unused_name(name.replace("/", "∕"), taken)
    return safe


def _dataset(values: Mapping[str, Array], coords: Mapping[str, Array]) -> xr.Dataset:
    names = safe_names(values)
    return xr.Dataset({names[n]: (tuple(coords), v) for n, v in values.items()}, coords=coords)


def as_datatree(fit: Estimate, log_likelihood: bool = False) -> xr.DataTree:
    """Return the groups `estimates`, `observed_data`, `constant_data` and `restored`.

    Posterior draws add `posterior`. SEM adds `iterates`, without its warm-up: their R-hat and MCSE
    are meaningful, but their spread is not the posterior's.
    """
    if log_likelihood and not fit.is_posterior:
        raise InputError(
            f"log_likelihood=True needs posterior draws, and this {fit.method} fit has none; "
            "use Quadrature(draws=4000) or nuts"
        )
    curve, rows = fit.problem.curve, {"row": fit.model.labels}
    columns = fit.problem.columns
    estimates = {
        "estimate": np.array(list(fit.estimates.values())),
        "stderr": np.array(list(fit.stderr.values())),
    }
    groups = {
        "estimates": _dataset(estimates, {"parameter": np.array(list(fit.estimates))}),
        "observed_data": _dataset({name: columns[name] for name in curve.outputs}, rows),
        "constant_data": _dataset({name: columns[name] for name in curve.inputs}, rows),
        "restored": restored(fit),
    }
    if fit.chains is not None and fit.draws is not None:
        kept = {name: values[:, fit.warmup :] for name, values in fit.chains.items()}
        chains, draws = fit.draws[:, fit.warmup :].shape[:2]
        group = "posterior" if fit.is_posterior else "iterates"
        sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
        groups[group] = _dataset(kept, sample)
        if log_likelihood:
            # A row's outputs share their true inputs, so they are left out together.
            joint = {", ".join(curve.outputs): pointwise_log_likelihood(fit)}
            groups["log_likelihood"] = _dataset(joint, sample | rows)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs.update(method=fit.method, curve=curve.label)
    return tree
