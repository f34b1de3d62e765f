"""The problem and its parts: tables, curves, noise, populations and priors."""
