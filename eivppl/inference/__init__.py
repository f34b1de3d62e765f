"""From a model to its posterior's mode, intervals and draws."""
