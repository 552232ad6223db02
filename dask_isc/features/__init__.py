"""The frozen transform from raw rows to the space in which distance is Euclidean."""
