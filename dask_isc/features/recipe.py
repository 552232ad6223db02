"""The frozen way from a user's rows to rows in which distance is Euclidean."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dask_isc.core.compiled import spans
from dask_isc.features.columns import Arcsinh, Scale, Select
from dask_isc.features.counts import Counts
from dask_isc.features.distances import Direction, MinHash
from dask_isc.features.donors import Reference
from dask_isc.features.matrices import Matrix, checked_floats, dense
from dask_isc.features.missing import FILLERS, Fill
from dask_isc.features.outliers import Fences, Forest, Thinness, mark_filtered
from dask_isc.features.preparation import Preparation
from dask_isc.features.projections import Project
from dask_isc.features.spatial import Neighbourhood
from dask_isc.features.words import Categories, Text

# A block goes through the steps in runs, so that what lies between two steps stays in the cache.
_CACHED_VALUES, _FEWEST_ROWS = 2**17, 512
# All that a stored recipe may name. Each is a dataclass of arrays and JSON values.
STEPS: dict[str, type] = {
    step.__name__: step
    for step in (
        *(Select, Arcsinh, Scale, Counts, *FILLERS, Categories, Text),
        *(Direction, MinHash, Project, Fences, Forest, Thinness, Neighbourhood, Reference),
    )
}


@dataclass(frozen=True)
class Recipe:
    """For rows of `n_inputs` columns, named `features`, of which `words` hold text.

    The `numeric` steps run on the others, and the `coders` on those. The `joint` steps run on the two side by side,
    and give `width` columns. Then the `sieve` takes outliers away, and pixels are mixed with their `neighbourhood`.
    Donors are mapped onto the `reference` last. `notes` say all this in words.
    """

    preparation: Preparation
    n_inputs: int
    width: int
    features: tuple[str, ...] | None = None
    words: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    numeric: Sequence[Any] = ()
    coders: Sequence[Categories | Text] = ()
    joint: Sequence[Any] = ()
    sieve: Fences | Forest | Thinness | None = None
    neighbourhood: Neighbourhood | None = None
    reference: Reference | None = None

    @property
    def steps(self) -> list[Any]:
        """Those that a block goes through by itself."""
        return [*self.numeric, *self.coders, *self.joint, *filter(None, (self.sieve, self.neighbourhood))]

    @property
    def n_outputs(self) -> int:
        return self.width + bool(self.neighbourhood and self.neighbourhood.texture)

    @property
    def takes_counts(self) -> bool:
        return any(isinstance(step, Counts) for step in self.numeric)

    @property
    def has_categories(self) -> bool:
        return any(isinstance(coder, Categories) and coder.weight > 0 for coder in self.coders)

    @property
    def is_costly(self) -> bool:
        """Whether keeping its results is cheaper than a second pass."""
        return not all(isinstance(step, Select | Arcsinh | Scale | Fill | Direction | Fences) for step in self.steps)

    def __call__(self, block: Any, first_row: int | None = None) -> np.ndarray:
        """For a matrix, a table with text columns, or a frame of pixels with its halo."""
        if self.neighbourhood is not None:
            return self.neighbourhood(self.pixelwise(block))
        return self._rowwise(block, first_row)

    def pixelwise(self, frame: np.ndarray) -> np.ndarray:
        return self._rowwise(frame.reshape(-1, frame.shape[2]), None).reshape(*frame.shape[:2], -1)

    def _rowwise(self, block: Any, first_row: int | None) -> np.ndarray:
        if block.shape[0] == 0:
            return np.empty((0, self.width), np.float32)
        runs = spans(block.shape[0], max(_FEWEST_ROWS, _CACHED_VALUES // max(self.n_inputs, self.width)))
        if len(runs) == 1 or not isinstance(block, np.ndarray):
            return self._all_steps(block, first_row)
        parts = (self._all_steps(block[span], None if first_row is None else first_row + span.start) for span in runs)
        first = next(parts)
        rows = np.empty((len(block), first.shape[1]), first.dtype)
        for span, part in zip(runs, chain([first], parts), strict=True):
            rows[span] = part
        return rows

    def _all_steps(self, block: Any, first_row: int | None) -> np.ndarray:
        rows = run(self.numeric, numbers_of(block, self.words, first_row))
        rows = dense(run(self.joint, beside_words(rows, block, self.coders)))
        if self.sieve is None:
            return rows
        whole = np.flatnonzero(~np.isnan(rows).any(axis=1))
        return mark_filtered(rows, whole[self.sieve(rows[whole])])


def numbers_of(block: Any, words: Sequence[str], first_row: int | None) -> Matrix:
    return checked_floats(block.drop(columns=list(words)).to_numpy(np.float64) if words else block, first_row)


def beside_words(rows: Matrix, block: Any, coders: Sequence[Categories | Text]) -> Matrix:
    if not coders:
        return rows
    return np.hstack([dense(rows), *(coder(block[coder.column]) for coder in coders)], dtype=np.float32)


def run(steps: Sequence[Any], rows: Matrix) -> Matrix:
    for step in steps:
        rows = step(rows)
    return rows
