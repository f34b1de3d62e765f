"""The parameter space: its layout, priors, bounds and curved valleys."""
