"""Filters, each of which tells the outliers among prepared rows that have no missing value."""

from dataclasses import dataclass

import numpy as np

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.nearest import nearest

# A NaN of its own, so that a filtered row passes every stage as a missing one does and can still be told from it.
_MARK = np.uint32(0x7FC0_0BAD)
_DEVIATIONS = 3
_FENCE = 1.5
_FOREST_SCORE = 0.6
_DENSITY_ROWS = 4096
_DENSITY_NEIGHBOURS = 8
_CORE_SHARE = 0.95


def mark_filtered(rows: np.ndarray, filtered: np.ndarray) -> np.ndarray:
    rows = np.array(rows, np.float32)
    rows.view(np.uint32)[filtered] = _MARK
    return rows


def are_filtered(rows: np.ndarray) -> np.ndarray:
    return rows[:, 0].view(np.uint32) == _MARK if rows.dtype == np.float32 else np.zeros(len(rows), bool)


@dataclass(frozen=True)
class Fences:
    low: np.ndarray
    high: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(((rows < self.low) | (rows > self.high)).any(axis=1))


@dataclass(frozen=True)
class Thinness:
    """Rows whose eighth nearest of some `others` lies beyond `reach`, squared."""

    others: np.ndarray
    reach: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        count = min(_DENSITY_NEIGHBOURS, len(self.others))
        return nearest(np.ascontiguousarray(rows, np.float32), self.others, count).distance[:, -1] > self.reach


@dataclass(frozen=True)
class Forest:
    """An isolation forest's trees, as rows of nodes. An outlier's path `length` is under `shortest` on average."""

    children: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    length: np.ndarray
    shortest: float

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        trees = map(frozen, (self.children, self.column, self.threshold, self.length))
        return _mean_length(frozen(rows.astype(np.float32, copy=False)), *trees) < self.shortest


@kernel
def _mean_length(
    rows: np.ndarray, children: np.ndarray, column: np.ndarray, threshold: np.ndarray, length: np.ndarray
) -> np.ndarray:
    total = np.zeros(len(rows))
    for tree in range(len(column)):
        for row in range(len(rows)):
            node = 0
            while column[tree, node] >= 0:
                node = children[tree, node, int(rows[row, column[tree, node]] > threshold[tree, node])]
            total[row] += length[tree, node]
    return total / len(column)


def _unbuilt_length(n_rows: np.ndarray) -> np.ndarray:
    """The mean path length in a random tree of that many rows (Liu, Ting and Zhou, 2008)."""
    return np.where(n_rows > 2, 2 * (np.log(np.maximum(n_rows - 1, 1)) + np.euler_gamma - 1 + 1 / n_rows), n_rows - 1)


def _forest(sample: np.ndarray, seed: int) -> Forest:
    from sklearn.ensemble import IsolationForest

    fitted = IsolationForest(random_state=seed % 2**32).fit(sample)
    trees = [each.tree_ for each in fitted.estimators_]
    size = max(tree.node_count for tree in trees)

    def table(values: list[np.ndarray]) -> np.ndarray:
        return np.stack([np.pad(each, (0, size - len(each))) for each in values])

    left, right, column, threshold = (
        table([getattr(tree, name) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold")
    )
    length = table([tree.compute_node_depths() - 1 + _unbuilt_length(tree.n_node_samples) for tree in trees])
    shortest = -np.log2(_FOREST_SCORE) * _unbuilt_length(np.array(fitted.max_samples_))
    children = np.stack([left, right], axis=-1, dtype=np.int32)
    return Forest(children, column.astype(np.int32), threshold, length, float(shortest))


def learn_filter(sample: np.ndarray, method: str, seed: int) -> Fences | Thinness | Forest:
    if method == "forest":
        return _forest(sample, seed)
    if method == "density":
        others = np.ascontiguousarray(sample[: min(_DENSITY_ROWS, -(-len(sample) // 2))], np.float32)
        rest = np.ascontiguousarray(sample[-len(others) :], np.float32)
        reach = nearest(rest, others, min(_DENSITY_NEIGHBOURS, len(others))).distance[:, -1]
        return Thinness(others, float(np.quantile(reach, _CORE_SHARE)))
    if method == "zscore":
        low = high = sample.mean(axis=0, dtype=np.float64)
        margin = _DEVIATIONS * sample.std(axis=0, dtype=np.float64)
    else:
        low, high = np.quantile(sample, [0.25, 0.75], axis=0)
        margin = _FENCE * (high - low)
    margin = np.where(margin > 0, margin, np.inf)
    return Fences(low - margin, high + margin)
