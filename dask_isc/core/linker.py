"""All that a worker needs to turn rows into links, and links into a part of W. It is frozen between refreshes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import Mapper
from dask_isc.core.index import Index
from dask_isc.core.links import Links, link
from dask_isc.core.sums import ROW, Sums, sum_links, tally


@dataclass(frozen=True)
class Linker:
    """Rows keep `n_links` links, of which the first `graph_links` enter W. `weight_unit` counts as one row there."""

    index: Index
    n_links: int
    graph_links: int
    weight_unit: float

    def link(self, points: np.ndarray, weight: np.ndarray | None = None, mapper: Mapper = map) -> Links:
        return link(points, self.index, self.n_links, weight, mapper)

    def sum(self, links: Links) -> Sums:
        size = len(self.index)
        return Sums(sum_links(links, size, self.graph_links, self.weight_unit), tally(links, size))

    def graph(self, upper: sparse.csr_array) -> sparse.csr_array:
        """The whole of W, in rows. Weights above 1 count as repeats; smaller ones, such as shares, are relative."""
        return ((upper + sparse.triu(upper, 1).T) * (max(1.0, self.weight_unit) / ROW)).tocsr()
