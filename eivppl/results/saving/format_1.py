"""Format 1, which eivppl 0.1.0 wrote, put into the terms of the present format."""

from itertools import compress
from typing import Any

import numpy as np

from eivppl.model.choices import Choices
from eivppl.model.problem import Problem


def upgrade(record: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """Return the record that the present writer would have made of the same fit."""
    fit, old = record["fit"], record["resolved"]
    method, model = fit["method"], problem.model
    least_squares = old is None and "linearised" not in method
    # That format told these from the method's name.
    absorbs = model.outputs.residual_noise
    if problem.response.discrete:
        absorbs = method in ("naive", "regression-calibration")
    fit = fit | {
        "ignores_input_noise": method == "naive",
        "absorbs_input_noise": least_squares and absorbs,
        "extended": method == "nuts:extended",
    }
    if old is None:
        return record | {"fit": fit, "mode": None}
    point, posterior, shift = old["point"], old["posterior"], _correction(problem)
    valley = {"basis": posterior["basis"], "theta": point["coordinates"][: len(posterior["basis"])]}
    saved = record["model"]
    scattered = tuple(compress(problem.curve.outputs, saved["scatter"]))
    resolved = valley | {
        "priors": posterior["priors"],
        "start": old["start"],
        "near": point["coordinates"],
        "effort": old["effort"],
        "choices": Choices((saved["population"] or {}).get("parts", 1), scattered),
        "unshown": (),
    }
    mode = (
        valley
        | old["derivatives"]
        | {name: point[name] for name in ("coordinates", "error", "converged")}
    )
    mode |= {name: point[name] + shift for name in ("value", "log_likelihood")}
    mode |= {"effort": old["effort"], "exact": old["exact"], "unidentified": old["tangled"]}
    return record | {"fit": fit, "resolved": resolved, "mode": mode}


def _correction(problem: Problem) -> float:
    """Return what the log-likelihood has gained by the mending of its constants.

    A profile is measured from the height of the mode, which must be on today's scale.
    """
    gain = 0.0
    for channel in problem.model.channels:
        stated, berkson = problem.channels[channel.name], problem.readings[channel.name].berkson
        if channel.family.discrete:
            gain += np.sum(channel.log_constant)
        elif berkson or channel.side is not None:
            # Such a variable has no replicates, so its only constant was the logarithm's Jacobian.
            measured = True if channel.present is None else channel.present
            before = -stated.observed * measured * stated.logarithmic
            gain += np.sum(channel.log_constant - before)
    return float(gain)
