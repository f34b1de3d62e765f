"""Strategies for the S-step of stochastic EM."""
