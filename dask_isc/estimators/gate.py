"""Watching a stream's tendency to cluster, and holding rows back until it has one."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from dask_isc.core import indices
from dask_isc.core.limits import MOST_TREE_ROWS
from dask_isc.core.settings import whole
from dask_isc.core.tree import Tree
from dask_isc.engine.runner import Engine
from dask_isc.estimators.dbscan import IncrementalDBSCAN
from dask_isc.estimators.spectral import IncrementalSpectralClustering
from dask_isc.features.matrices import complete
from dask_isc.sources.base import Source
from dask_isc.sources.opening import open_source
from dask_isc.store.ledger import Ledger
from dask_isc.workflows.linking import with_sizes
from dask_isc.workflows.preparing import Intake, first_intake, later_reading, later_source
from dask_isc.workflows.rewriting import as_array, parse_rows
from dask_isc.workflows.sampling import all_rows

_TESTS = ("mdcg", "mdcg-paper", "specvat")
_FEWEST_ROWS = 20


class TendencyMonitor:
    """The exact minimum spanning tree of up to 200,000 rows as they come and go, and its MDCG-CTI index.

    Rows are numeric arrays, numbered in order of arrival. One with a missing value is numbered and left out.
    """

    def __init__(self) -> None:
        self._tree, self._numbers, self._n_rows = Tree.of(np.empty((0, 0))), np.empty(0, np.int64), 0

    def __len__(self) -> int:
        return len(self._tree)

    def add(self, X: Any) -> Self:
        source = open_source(X)
        source = with_sizes(source, Engine().near(source.local))
        if len(self) + (source.n_rows or 0) > MOST_TREE_ROWS:
            raise ValueError(f"The exact tree holds up to {MOST_TREE_ROWS:,} rows. For more, use tendency(X).")
        if len(self) and source.n_features != len(self._tree.columns):
            raise ValueError(f"X has {source.n_features} features, and the rows held have {len(self._tree.columns)}.")
        rows = all_rows(source, Engine())
        at = np.flatnonzero(~np.isnan(rows).any(axis=1))
        self._tree = self._tree.with_points(rows[at])
        self._numbers, self._n_rows = np.append(self._numbers, self._n_rows + at), self._n_rows + len(rows)
        return self

    def remove(self, rows: Any) -> Self:
        numbers = as_array(parse_rows(rows, Ledger(self._n_rows)).numbers)
        if len(absent := np.setdiff1d(numbers, self._numbers)):
            raise ValueError(f"Row {absent[0]} has already been removed, or has a missing value.")
        leaving = np.isin(self._numbers, numbers)
        self._tree, self._numbers = self._tree.without(leaving), self._numbers[~leaving]
        return self

    def index(self, guarded: bool = True) -> float:
        """R: at most 0 for no tendency, up to 0.5 for a weak one, and above that for a significant one."""
        return indices.mdcg(self._tree, guarded)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of row numbers that the tree joins, and their distances."""
        return self._numbers[self._tree.ends], self._tree.lengths.copy()


class TendencyGate(BaseEstimator):
    """Rows wait until they show a tendency to cluster, together with those held, and then go to the model as one batch.

    Parameters
    ----------
    estimator : IncrementalDBSCAN or IncrementalSpectralClustering
        A fitted one is updated in place. The rows of a spectral model are stood for by its representatives.
    test : {"mdcg", "mdcg-paper", "specvat"}
        R above 0.5, in its guarded or the paper's form; or more than one block in SpecVAT's image of a sample.
    buffer_rows : int
        This many waiting rows open the gate too.

    Attributes
    ----------
    estimator_ : the model, which numbers the rows in their order of arrival
    n_waiting_, n_openings_ : int
    index_ : float
        The test's last value.
    """

    _rows: np.ndarray

    def __init__(
        self,
        estimator: IncrementalDBSCAN | IncrementalSpectralClustering,
        test: str = "mdcg",
        buffer_rows: int = 2048,
    ) -> None:
        self.estimator = estimator
        self.test = test
        self.buffer_rows = buffer_rows

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        if self.test not in _TESTS:
            raise ValueError(f"test must be one of {', '.join(_TESTS)}, not {self.test!r}.")
        most = whole("buffer_rows", self.buffer_rows, 1, MOST_TREE_ROWS // 2)
        if not hasattr(self, "estimator_"):
            self._start(X)
        source = open_source(X, later_reading(self._intake))
        source = with_sizes(source, Engine().near(source.local))
        prepared = later_source(self._intake, source)
        if self.n_waiting_ + (source.n_rows or 0) >= most:
            return self._opened([*self._waiting, source])
        rows = all_rows(prepared, Engine())
        self._rows = np.concatenate([self._rows, complete(rows)])
        # The caller may fill the same array again while this one waits.
        self._waiting.append(source.mapping(lambda own, _: own.copy() if isinstance(own, np.ndarray) else own))
        self.n_waiting_ += len(rows)
        return self.flush() if self._shows_tendency() else self

    def flush(self) -> Self:
        """Open the gate now."""
        return self._opened(self._waiting) if getattr(self, "n_waiting_", 0) else self

    def remove(self, rows: Any) -> Self:
        """The gate opens first, since the rows may be among those that wait."""
        self.flush().estimator_.remove(rows)
        return self._watching()

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)

    @property
    def labels_(self) -> np.ndarray:
        """For every row in order of arrival; -1 for those that wait."""
        held = np.asarray(self.estimator_.labels_) if self.estimator_.__sklearn_is_fitted__() else np.empty(0, np.int32)
        return np.append(held, np.full(self.n_waiting_, -1))

    def _start(self, X: Any) -> None:
        estimator = self.estimator if self.estimator.__sklearn_is_fitted__() else clone(self.estimator)
        if not estimator.__sklearn_is_fitted__():
            request = estimator._request(stream=True)
            self._intake = first_intake(request.open(X), request, Engine())[0]
        self.estimator_, self.n_openings_, self.index_ = estimator, 0, 0.0
        self._tree = Tree.of(np.empty((0, 0)))
        self._watching()

    def _opened(self, sources: list[Source]) -> Self:
        batch = replace(Source.of_parts(sources), parts=())
        small = len(sources) > 1 and (batch.n_rows or 0) < 2 * self.buffer_rows
        self.estimator_.partial_fit(
            sources[0] if len(sources) == 1 else batch.regrouped([(0, batch.n_rows)]) if small else batch
        )
        self.n_openings_ += 1
        return self._watching()

    def _watching(self) -> Self:
        """Begin again from what the model holds, with no row waiting."""
        model, self.n_waiting_ = self.estimator_, 0
        self._waiting: list[Source] = []
        if not model.__sklearn_is_fitted__():
            self._rows = np.empty((0, self._intake.recipe.n_outputs))
        elif isinstance(model, IncrementalDBSCAN):
            self._intake, self._rows = model._intake, model._density.points[model._density.held]
        else:
            space, self._intake = model._model.space, Intake(model._model.reading, model._model.recipe)
            self._rows = model._model.linker.index.points.astype(np.float64) / space.scale + space.centre
        # What the tree has in common with the rows stays in it.
        held, same = self._tree.columns.T, 0
        if held.shape[1] == self._rows.shape[1]:
            shared = min(len(held), len(self._rows))
            same = int(np.append((held[:shared] == self._rows[:shared]).all(axis=1), False).argmin())
        if same < len(self._tree):
            self._tree = self._tree.without(np.arange(len(self._tree)) >= same)
        return self

    def _shows_tendency(self) -> bool:
        rows = self._rows
        if len(rows) < _FEWEST_ROWS:
            return False
        if self.test == "specvat":
            with Engine().reducer():
                found = indices.specvat(rows[np.random.default_rng(0).permutation(len(rows))])
            self.index_ = found.goodness
            return found.n_clusters > 1
        if len(rows) > MOST_TREE_ROWS:
            raise ValueError(
                f"The gate's exact tree holds up to {MOST_TREE_ROWS:,} rows. Call flush(), and go on without."
            )
        self._tree = self._tree.with_points(rows[len(self._tree) :])
        self.index_ = indices.mdcg(self._tree, guarded=self.test == "mdcg")
        return self.index_ > indices.SIGNIFICANT
