"""The clusters as users know them: by ids that outlast every change to the model."""

from colorsys import hls_to_rgb
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

_GOLDEN_TURN = 0.618034


def color(cluster: int) -> str:
    """A cluster's colour follows from its id alone, so it is the same in every version and on every machine."""
    channels = hls_to_rgb((0.58 + cluster * _GOLDEN_TURN) % 1, (0.45, 0.58, 0.35)[cluster % 3], 0.68)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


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

    @staticmethod
    def none() -> "Clusters":
        return Clusters(np.empty(0, np.int32), np.empty((0, 0), np.float32), np.empty(0), next_id=0)

    @cached_property
    def ids(self) -> np.ndarray:
        return np.unique(self.of[self.of >= 0])

    @cached_property
    def columns(self) -> np.ndarray:
        """Each representative's cluster, as a position in `ids`."""
        return np.searchsorted(self.ids, self.of)
