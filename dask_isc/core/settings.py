"""What the user asked of a model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Settings:
    n_clusters: int | Literal["auto"]
    metric: str
    min_cluster_size: int | None
    n_representatives: int | None
    seed: int

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])
