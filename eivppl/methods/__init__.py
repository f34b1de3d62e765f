"""Methods: each turns a problem into a fit."""
