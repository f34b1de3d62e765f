"""Posterior draws of everything but the true inputs, which stay integrated out."""
