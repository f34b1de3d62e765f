"""Fit curves when the inputs are noisy too, and compare the methods that do so."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when first used, so start-up stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
