"""Map, tree-reduce and share over blocks. Serial, threaded and Dask runs differ only here."""
