"""The law that the true inputs are drawn from."""
