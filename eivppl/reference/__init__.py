"""The reference: the same posterior stated in PyMC, and sampled by nutpie."""
