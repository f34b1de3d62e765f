"""Kernel ridge regression and the subspace information criterion (Sugiyama, Okabe and Ogawa)."""

from eivppl.ridge.choice import CRITERIA, KernelRidgeFit, kernel_ridge, sic
from eivppl.ridge.matrices import (
    NormCondition,
    generalisation_error,
    kernel_matrix,
    matrix_sic,
    norm_condition,
    ridge_matrix,
    sic_bias,
)

__all__ = [
    "CRITERIA",
    "KernelRidgeFit",
    "NormCondition",
    "generalisation_error",
    "kernel_matrix",
    "kernel_ridge",
    "matrix_sic",
    "norm_condition",
    "ridge_matrix",
    "sic",
    "sic_bias",
]
