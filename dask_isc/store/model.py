"""A fitted model. It is immutable: every operation gives a new one, so a refused change leaves no trace."""

from dataclasses import dataclass

from scipy import sparse

from dask_isc.core.clusters import Clusters
from dask_isc.core.linker import Linker
from dask_isc.core.settings import Settings
from dask_isc.features.space import Space
from dask_isc.store.ledger import Ledger


@dataclass(frozen=True)
class Model:
    """`weights` is W, as an int64 upper triangle. Results for the rows of a `lazy` model are Dask arrays."""

    settings: Settings
    space: Space
    linker: Linker
    weights: sparse.csr_array
    clusters: Clusters
    ledger: Ledger
    lazy: bool
    feature_names: tuple[str, ...] | None = None
