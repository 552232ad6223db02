"""Labelled sets from a folder of .npz files, each with rows `X` and classes `y` (-1 where there is none)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score


def labelled_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise SystemExit(f"There is no .npz file in {folder}.")
    for path in paths:
        with np.load(path) as saved:
            yield path.stem, saved["X"], saved["y"]


def n_classes(y: np.ndarray) -> int:
    return len(np.unique(y[y >= 0]))


def ari(y: np.ndarray, labels: np.ndarray) -> float:
    """Over the rows that have a class. A predicted -1 counts as one more cluster."""
    return adjusted_rand_score(y[y >= 0], np.asarray(labels)[y >= 0])


def nmi(y: np.ndarray, labels: np.ndarray, over: str = "arithmetic") -> float:
    """The mutual information, `over` that mean of the two entropies."""
    return normalized_mutual_info_score(y[y >= 0], np.asarray(labels)[y >= 0], average_method=over)
