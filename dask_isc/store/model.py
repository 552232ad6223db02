"""A fitted model. It is immutable: every operation gives a new one, so a refused change leaves no trace."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from dask_isc.core.clusters import Clusters
from dask_isc.core.constraints import Known
from dask_isc.core.identity import Change
from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.core.settings import Settings
from dask_isc.core.sums import Sums
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.recipe import Recipe
from dask_isc.features.space import Space
from dask_isc.sources.reading import Reading
from dask_isc.store.ledger import Ledger


@dataclass(frozen=True)
class Model:
    """Results for the rows of a `lazy` model are Dask arrays.

    `waiting` are strange rows that may yet become a group. While the rows are too few to fill the representatives,
    `kept` has them all. `unsummed` are links of small batches that are in the tally of `sums` but not yet in its W,
    because summing many at once is far quicker.
    """

    settings: Settings
    reading: Reading
    recipe: Recipe
    space: Space
    linker: Linker
    sums: Sums
    clusters: Clusters
    ledger: Ledger
    watch: Watch
    waiting: KeptRows
    kept: KeptRows | None
    lazy: bool
    history: tuple[Change, ...] = ()
    unsummed: tuple[Links, ...] = ()
    known: Known = field(default_factory=Known)

    def logging(self, changes: Iterable[Change]) -> "Model":
        return replace(self, history=(*self.history, *changes))
