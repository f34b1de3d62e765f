"""Start values, and the scales that the data set."""
