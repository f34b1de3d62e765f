"""The likelihood with the true inputs integrated out."""
