"""Comparisons of methods, on one data set or on many simulated ones."""
