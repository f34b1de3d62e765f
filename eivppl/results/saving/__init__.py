"""A fit as a netCDF file. Nothing is pickled, and loading runs no code from the file."""
