"""All that a worker needs to turn rows into links, and links into a part of W. It is frozen between refreshes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dask_isc.core.graph import sum_links
from dask_isc.core.index import Index
from dask_isc.core.links import Links, link


@dataclass(frozen=True)
class Linker:
    """Rows keep `n_links` links, of which the first `graph_links` enter W. `weight_unit` counts as one row there."""

    index: Index
    n_links: int
    graph_links: int
    weight_unit: float

    def link(self, points: np.ndarray, weight: np.ndarray | None = None) -> Links:
        return link(points, self.index, self.n_links, weight)

    def sum(self, links: Links) -> sparse.csr_array:
        return sum_links(links, len(self.index), self.graph_links, self.weight_unit)
