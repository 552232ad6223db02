"""The mathematics, as functions on arrays. No Dask, no I/O."""
