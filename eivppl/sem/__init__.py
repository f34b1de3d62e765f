"""Stochastic EM: its loop, its M-step, its samplers and its standard errors."""
