"""The estimator's methods that change a fitted model. A refused change leaves it as it was."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from dask_isc.core import identity
from dask_isc.core.clusters import color
from dask_isc.core.identity import Change
from dask_isc.estimators.base import ModelHolder
from dask_isc.sources.base import Source
from dask_isc.workflows import delivering, editing, refreshing, telling, updating
from dask_isc.workflows.site import Site
from dask_isc.workflows.telling import Told


class LivingModel(ModelHolder):
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        name: str | None = None,
        allow_shift: bool = False,
        must_link: Any = None,
        cannot_link: Any = None,
        known_labels: Any = None,
    ) -> Self:
        """Add a batch of any size, or begin a stream. `changes_` then tells what was born, split, merged or died.

        Parameters
        ----------
        X : any input that `fit` takes
            Of a file or store that was added before, only the rows appended since are taken.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
        name : str, optional
            To remove the batch by. Adding the same rows under the same name again changes nothing.
        allow_shift : bool
            Accept a batch that looks like the known data in other coordinates.
        must_link, cannot_link, known_labels
            As for `fit`. The pairs are of the model's row numbers, which go on into `X`; the labels are for `X`.
        """
        told = Told(must_link, cannot_link, known_labels)
        if not isinstance(name, str | None):
            raise ValueError(f"A batch's name must be text, not {name!r}.")
        if not self.__sklearn_is_fitted__():
            request = self._request(name, stream=True)
            source = self._source(X, sample_weight, request, told.column)
            return self._begin(telling.fit(source, request, told, self._site(source.lazy)))
        model, source = self._fitted(), self._source(X, sample_weight, carry=told.column)
        site = self._site_for(source, rewrites=model.settings.upkeep.rereads)
        model, batches, changes = updating.add(model, updating.inspect(model, source, name, site), site, allow_shift)
        guided = telling.tell(model, told, batches, source.grid, site)
        return self._hold(guided, [*changes, *guided.history[len(model.history) :]])

    def guide(self, *, must_link: Any = None, cannot_link: Any = None, known_labels: Any = None) -> Self:
        """Add side information, as `fit` takes it, about the rows held. The labels are one for each of `labels_`."""
        told, site = Told(must_link, cannot_link, known_labels), self._site(lazy=False)
        return self._advance(telling.tell(self._fitted(), told, None, None, site))

    def remove(self, rows: Any = None, *, batch: str | None = None) -> Self:
        """Remove `rows`, or a whole `batch`, which goes by its name or its file.

        `rows` are numbers, a range, a slice, a mask over `labels_`, or names. Names and maps are looked for in
        `batch`, if that is given too. Removed rows keep their places in `labels_`, with the label -1.
        """
        if rows is None and batch is None:
            raise ValueError("Give either the rows to remove or the name of a batch.")
        model, site = self._fitted(), self._site_for(None)
        return self._advance(updating.remove(model, rows, site, batch))

    def replace(self, rows: Any, X: Any, *, batch: str | None = None, allow_shift: bool = False) -> Self:
        """Give `rows` the values `X`, one row each in the order listed. They keep their numbers, names and weights.

        `rows` and `batch` are as for `remove`. With `rows=None`, all of the batch is replaced.
        """
        if rows is None and batch is None:
            raise ValueError("Give either the rows to replace or the name of a batch.")
        model, source = self._fitted(), self._source(X)
        return self._advance(updating.replace_rows(model, rows, source, self._site_for(source), allow_shift, batch))

    def labels(self, batch: str | None = None) -> Any:
        """Today's label, confidence, novelty and status of the rows held, or of one `batch`.

        For a raster they are maps in an xarray Dataset. Other rows come in a pandas frame, by their names and with the
        columns that were carried through.
        """
        model = self._readable()
        return delivering.of_rows_held(model, model.ledger.ranges(batch), self._engine())

    def refresh(self, X: Any = None) -> Self:
        """Choose the representatives anew and link every row again. The clusters keep their ids.

        `X` has, in order of arrival, all rows ever numbered or just those held. Without it the batches are read
        again from their files. If that cannot be done, the representatives are only consolidated, as `changes_` says.
        """
        model, source = self._fitted(), None if X is None else self._source(X)
        return self._advance(refreshing.refresh(model, source, self._site_for(source)))

    def recut(self, n_clusters: int) -> Self:
        """Cut the graph into another number of clusters, without reading the data. Ids and names follow the rows."""
        return self._advance(editing.recut(self._fitted(), n_clusters, self._site(lazy=False)))

    def split(self, cluster: int | str, n_clusters: int = 2, X: Any = None) -> Self:
        """End `cluster` (an id or a name) and share its rows among `n_clusters` new ones.

        Given `X` (as for `refresh`, or just that cluster's rows), it gets representatives of its own first, so
        that a small population can be divided finely.
        """
        model, source = self._fitted(), None if X is None else self._source(X)
        return self._advance(editing.split(model, cluster, n_clusters, source, self._site_for(source)))

    def merge(self, clusters: Iterable[int | str]) -> Self:
        """Join `clusters` (ids or names). The largest keeps its id."""
        return self._advance(editing.merge(self._fitted(), clusters, self._site(lazy=False)))

    def rename(self, names: Mapping[int | str, str | None]) -> Self:
        """Name clusters, as in `{0: "T cells"}`. None takes a name away."""
        return self._advance(editing.rename(self._fitted(), names))

    def linkage(self) -> np.ndarray:
        """The hierarchy above today's clusters as a SciPy linkage matrix, whose leaves are `cluster_ids_`."""
        return editing.linkage(self._fitted(), self._site(lazy=False))

    def lineage(self, cluster: int) -> list[Change]:
        """The changes that made, or ended, `cluster` and its ancestors, oldest first."""
        return identity.lineage(self._fitted().history, cluster)

    @property
    def history_(self) -> list[Change]:
        """Every change to the clusters since the first fit."""
        return list(self._fitted().history)

    @property
    def cluster_names_(self) -> dict[int, str]:
        return dict(self._fitted().clusters.names)

    @property
    def cluster_colors_(self) -> dict[int, str]:
        return {cluster: color(cluster) for cluster in self._fitted().clusters.ids.tolist()}

    @property
    def batches_(self) -> list[tuple[str, range]]:
        """Each batch's name and row numbers, in order of arrival."""
        return [(batch.name, batch.rows) for batch in self._fitted().ledger.batches if not batch.removed]

    @property
    def refresh_due_(self) -> str | None:
        """Why a refresh is due, if a trigger has fired and the rows could not be read again."""
        return self._fitted().watch.refresh_due

    def _site_for(self, source: Source | None, rewrites: bool = True) -> Site:
        """An operation that `rewrites` a lazy model's links must not bring them into memory."""
        return self._site((source is not None and source.lazy) or (rewrites and self._model.lazy))
