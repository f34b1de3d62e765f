"""The choices that are made from the data, once for each problem."""
