"""What the user asked of a model."""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from dask_isc.core.limits import MOST_CLUSTERS, MOST_REPRESENTATIVES, MOST_ROWS
from dask_isc.core.method import Method

METRICS = ("euclidean", "cosine", "correlation", "mahalanobis", "jaccard")


def whole(name: str, value: Any, least: int, most: int, otherwise: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}{otherwise}, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Upkeep:
    """When a model that is being updated looks after itself. None turns a rule off.

    Parameters
    ----------
    revise_share : float
        Look for splits and merges once this share of the rows has been added, removed or replaced. A batch that
        lies unlike the rows held brings that about at once.
    buffer_rows : int
        How many strange rows may wait for others like them.
    window_rows, window_batches : int, optional
        Hold only this many of the latest rows, or batches.
    refresh_rows : int, optional
        Choose representatives anew once this many rows have changed.
    refresh_seconds : float, optional
        The same, at the first update that comes this long after they were chosen.
    refresh_drift : float, optional
        The same, once this share of the rows would have to move to lie as they did then.
    refresh_worsening : float, optional
        The same, once the silhouette has fallen by this much, or the Davies-Bouldin index risen by this share.
    """

    revise_share: float = 0.25
    buffer_rows: int = 2048
    window_rows: int | None = None
    window_batches: int | None = None
    refresh_rows: int | None = None
    refresh_seconds: float | None = None
    refresh_drift: float | None = None
    refresh_worsening: float | None = None

    @property
    def rereads(self) -> bool:
        """Whether an update may go on to refresh."""
        return any((self.refresh_rows, self.refresh_seconds, self.refresh_drift, self.refresh_worsening))

    def __post_init__(self) -> None:
        for rule in fields(self):
            value, counts = getattr(self, rule.name), rule.name.endswith(("_rows", "_batches"))
            if value is None and rule.default is None:
                continue
            if not isinstance(value, Integral if counts else Real) or not float(value) > 0:
                raise ValueError(f"{rule.name} must be a {'whole ' * counts}number above zero, not {value!r}.")
            object.__setattr__(self, rule.name, (int if counts else float)(float(value)))


@dataclass(frozen=True)
class Settings:
    n_clusters: int | Literal["auto"]
    metric: str
    min_cluster_size: int | None
    n_representatives: int | None
    seed: int
    evolve: bool = True
    upkeep: Upkeep = Upkeep()
    method: Method = field(default_factory=Method)

    def __post_init__(self) -> None:
        if not (isinstance(self.n_clusters, str) and self.n_clusters == "auto"):
            object.__setattr__(self, "n_clusters", whole("n_clusters", self.n_clusters, 1, MOST_CLUSTERS, ' or "auto"'))
        if self.metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, not {self.metric!r}.")
        if self.min_cluster_size is not None:
            object.__setattr__(self, "min_cluster_size", whole("min_cluster_size", self.min_cluster_size, 1, MOST_ROWS))
        if self.n_representatives is not None:
            least = 2 if self.n_clusters == "auto" else max(2, self.n_clusters)
            count = whole("n_representatives", self.n_representatives, least, MOST_REPRESENTATIVES // 2)
            object.__setattr__(self, "n_representatives", count)
        object.__setattr__(self, "seed", whole("random_state", self.seed, 0, 2**63 - 1))
        if not isinstance(self.evolve, bool):
            raise ValueError(f"evolve must be True or False, not {self.evolve!r}.")
        if not isinstance(self.upkeep, Upkeep):
            raise ValueError(f"upkeep must be an Upkeep, not {self.upkeep!r}.")
        if not isinstance(self.method, Method):
            raise ValueError(f"method must be a Method, not {self.method!r}.")

    def asking(self, n_clusters: int) -> "Settings":
        """The same for another number of clusters, with representatives enough for it."""
        n_clusters = min(n_clusters, MOST_CLUSTERS)
        enough = self.n_representatives and max(self.n_representatives, n_clusters)
        return replace(self, n_clusters=n_clusters, n_representatives=enough)

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])
