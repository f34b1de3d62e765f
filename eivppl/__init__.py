"""Fit curves when the inputs are noisy too, and compare the methods that do so."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eivppl.errors import FitError, InputError

if TYPE_CHECKING:
    from eivppl.methods.base import Method as Method
    from eivppl.methods.learner import fit_learner as fit_learner
    from eivppl.methods.linearised import Linearised as Linearised
    from eivppl.methods.naive import Naive as Naive
    from eivppl.methods.odr import ODR as ODR
    from eivppl.methods.quadrature import Quadrature as Quadrature
    from eivppl.methods.reference.model import pymc_model as pymc_model
    from eivppl.methods.reference.nuts import NUTS as NUTS
    from eivppl.methods.registry import fit as fit
    from eivppl.methods.regression_calibration import RegressionCalibration as RegressionCalibration
    from eivppl.methods.sem import SEM as SEM
    from eivppl.methods.simex import SIMEX as SIMEX
    from eivppl.model.curves.shapes import Kernel as Kernel
    from eivppl.model.curves.shapes import Network as Network
    from eivppl.model.curves.shapes import Spline as Spline
    from eivppl.model.options import Asymmetric as Asymmetric
    from eivppl.model.options import Berkson as Berkson
    from eivppl.model.options import FixedPopulation as FixedPopulation
    from eivppl.model.options import Mixture as Mixture
    from eivppl.model.options import Relative as Relative
    from eivppl.model.options import StudentT as StudentT
    from eivppl.model.priors import Gamma as Gamma
    from eivppl.model.priors import GammaPrecision as GammaPrecision
    from eivppl.model.priors import HalfNormal as HalfNormal
    from eivppl.model.priors import LogNormal as LogNormal
    from eivppl.model.priors import Normal as Normal
    from eivppl.model.priors import Uniform as Uniform
    from eivppl.model.problem import Problem as Problem
    from eivppl.results.fit import Fit as Fit
    from eivppl.results.saving import load as load
    from eivppl.ridge import kernel_ridge as kernel_ridge
    from eivppl.ridge import sic as sic
    from eivppl.samplers.accept_reject import AcceptReject as AcceptReject
    from eivppl.samplers.base import Report as Report
    from eivppl.samplers.base import State as State
    from eivppl.samplers.contract import check_sampler as check_sampler
    from eivppl.samplers.metropolis import Metropolis as Metropolis
    from eivppl.samplers.one_step import OneStep as OneStep
    from eivppl.study.checks import posterior_predictive as posterior_predictive
    from eivppl.study.checks import prior_predictive as prior_predictive
    from eivppl.study.checks import prior_sensitivity as prior_sensitivity
    from eivppl.study.compare import Comparison as Comparison
    from eivppl.study.compare import compare as compare
    from eivppl.study.own_fit import fit_from_estimates as fit_from_estimates
    from eivppl.study.repeat import rerun_repeat as rerun_repeat
    from eivppl.study.repeat import study_from_fit as study_from_fit
    from eivppl.study.results import load_results as load_results
    from eivppl.study.run import run_study as run_study
    from eivppl.study.selection import Selection as Selection
    from eivppl.study.selection import compare_curves as compare_curves

# Each module is imported when one of its names is first used, so that start-up stays quick.
_MODULES = {
    "methods.base": ["Method"],
    "methods.learner": ["fit_learner"],
    "methods.linearised": ["Linearised"],
    "methods.naive": ["Naive"],
    "methods.odr": ["ODR"],
    "methods.quadrature": ["Quadrature"],
    "methods.reference.model": ["pymc_model"],
    "methods.reference.nuts": ["NUTS"],
    "methods.registry": ["fit"],
    "methods.regression_calibration": ["RegressionCalibration"],
    "methods.sem": ["SEM"],
    "methods.simex": ["SIMEX"],
    "model.curves.shapes": ["Kernel", "Network", "Spline"],
    "model.options": [
        "Asymmetric",
        "Berkson",
        "FixedPopulation",
        "Mixture",
        "Relative",
        "StudentT",
    ],
    "model.priors": ["Gamma", "GammaPrecision", "HalfNormal", "LogNormal", "Normal", "Uniform"],
    "model.problem": ["Problem"],
    "results.fit": ["Fit"],
    "ridge": ["kernel_ridge", "sic"],
    "results.saving": ["load"],
    "samplers.accept_reject": ["AcceptReject"],
    "samplers.base": ["Report", "State"],
    "samplers.contract": ["check_sampler"],
    "samplers.metropolis": ["Metropolis"],
    "samplers.one_step": ["OneStep"],
    "study.checks": ["posterior_predictive", "prior_predictive", "prior_sensitivity"],
    "study.compare": ["Comparison", "compare"],
    "study.selection": ["Selection", "compare_curves"],
    "study.own_fit": ["fit_from_estimates"],
    "study.repeat": ["rerun_repeat", "study_from_fit"],
    "study.results": ["load_results"],
    "study.run": ["run_study"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["FitError", "InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eivppl' has no attribute {name!r}")
    return getattr(import_module(f"eivppl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
