"""Stochastic EM with any regressor as its M-step."""

from eivppl.methods.learner.result import LearnerFit
from eivppl.methods.learner.run import fit_learner

__all__ = ["LearnerFit", "fit_learner"]
