"""The clusters as users know them: by ids that outlast every change to the model."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Clusters:
    """`of` (m,) int32 is each representative's cluster id, and `embedding` (m, w) its spectral coordinates.

    `next_id` is the lowest id never issued. `pinned` clusters were shaped by the user, and upkeep leaves them so.
    """

    of: np.ndarray
    embedding: np.ndarray
    eigenvalues: np.ndarray
    next_id: int
    names: dict[int, str] = field(default_factory=dict)
    pinned: frozenset[int] = frozenset()

    @cached_property
    def ids(self) -> np.ndarray:
        return np.unique(self.of[self.of >= 0])

    @cached_property
    def columns(self) -> np.ndarray:
        """Each representative's cluster, as a position in `ids`."""
        return np.searchsorted(self.ids, self.of)
