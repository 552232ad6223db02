"""The sizes past which input is refused."""

MOST_FEATURES = 100_000
MOST_CLUSTERS = 1_000
# W is summed in int64, at 2**24 a row.
MOST_ROWS = 10**11
# The textbook's graphs may hold a dense square of this size.
MOST_REPRESENTATIVES = 16_384
MOST_PAIRS = 1_000_000
MOST_DBSCAN_ROWS = 5_000_000
# An insertion into the exact spanning tree passes over all its rows.
MOST_TREE_ROWS = 200_000
