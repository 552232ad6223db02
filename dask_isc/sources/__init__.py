"""One module per kind of data: each yields blocks of rows, or puts results back."""
