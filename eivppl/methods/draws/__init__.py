"""Posterior draws of everything but the true inputs, which stay integrated out."""

from eivppl.methods.draws.checked import sample_posterior

__all__ = ["sample_posterior"]
