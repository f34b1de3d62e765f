"""Curves: formulas, Python functions and shapes that are learned."""
