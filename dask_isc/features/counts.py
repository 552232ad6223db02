"""Raw counts to standardised logs of the variable genes, as scanpy's usual recipe has them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.features.matrices import Matrix, divided, mapped, moments, row_sums

_MOST_DEVIATIONS = 10
_BINS = 20
_FEWEST_CELLS = 3


def are_whole(rows: Matrix) -> bool:
    values = rows.data if sparse.issparse(rows) else rows
    # Fractions show in the first few rows.
    return not any(((some < 0) | (np.abs(np.rint(some) - some) > 0)).any() for some in (values[:8], values))


def look_like_counts(sample: Matrix, of_cells: bool) -> bool:
    """Whole numbers, not all 0 or 1. Pixels are such too, but among counts 1 is the most common after 0."""
    values = sample.data if sparse.issparse(sample) else sample.ravel()
    if not are_whole(sample) or values.max(initial=0) <= 1:
        return False
    times = np.bincount(values[: 2**22].clip(0, 2**16).astype(np.int64), minlength=3)
    return of_cells or bool(times[1] > times[2] > 0 and times[1] > 1.2 * times[2:].max())


@dataclass(frozen=True)
class Counts:
    """log(1 + count × `total` / the cell's total) × `factor`, up to `ceiling`, for the `genes`.

    If the counts at the fit were `whole`, others cannot be raw.
    """

    total: float
    genes: np.ndarray
    factor: np.ndarray
    ceiling: np.ndarray
    whole: bool

    def __call__(self, rows: Matrix) -> sparse.csr_array:
        rows = sparse.csr_array(rows)
        column = np.full(rows.shape[1], -1, np.int32)
        column[self.genes] = np.arange(len(self.genes))
        parts = rows.data.astype(np.float32, copy=False), rows.indices.astype(np.int32, copy=False)
        *kept, totals, least, fractions = _gathered(*map(frozen, parts), rows.indptr.astype(np.int64), column)
        if least < 0 or (self.whole and fractions):
            raise ValueError(
                "The model takes raw counts, but these rows hold fractions or negative numbers, as if they were "
                "already normalised. Give the raw counts, which an AnnData often has in a layer or in raw/X."
            )
        logs = divided(sparse.csr_array(tuple(kept), shape=(rows.shape[0], len(self.genes))), totals / self.total)
        np.log1p(logs.data, out=logs.data)
        np.minimum(logs.data * self.factor[logs.indices], self.ceiling[logs.indices], out=logs.data)
        return logs

    @staticmethod
    def learn(sample: Matrix, n_genes: int) -> "Counts":
        sample = sparse.csr_array(sample)
        totals = row_sums(sample)
        if sample.data.min(initial=0) < 0 or not totals.any():
            raise ValueError("The rows cannot be counts: they hold negative numbers, or nothing but zeros.")
        whole, total = are_whole(sample), float(np.median(totals[totals > 0]))
        sample = divided(sample if totals.all() else sample[totals > 0], totals[totals > 0] / total)
        genes = _most_variable(sample, n_genes)
        mean, variance = moments(mapped(sample[:, genes], np.log1p))
        factor = 1 / np.sqrt(np.where(variance > 1e-12, variance, 1))
        ceiling = mean * factor + _MOST_DEVIATIONS
        return Counts(total, genes, factor.astype(np.float32), ceiling.astype(np.float32), whole)


def _most_variable(normalised: sparse.csr_array, count: int) -> np.ndarray:
    """Seurat's choice: the genes whose dispersion is highest among those of like mean."""
    cells = np.bincount(normalised.indices, minlength=normalised.shape[1])
    seen = np.flatnonzero(cells >= min(_FEWEST_CELLS, cells.max()))
    mean, variance = (each[seen] + 1e-12 for each in moments(normalised))
    dispersion, level = np.log(variance / mean), np.log1p(mean)
    group = np.digitize(level, np.linspace(level.min(), level.max(), _BINS + 1)[1:-1])
    sizes = np.maximum(np.bincount(group), 1)
    excess = dispersion - (np.bincount(group, dispersion) / sizes)[group]
    spread = np.sqrt(np.bincount(group, excess**2) / np.maximum(sizes - 1, 1))[group]
    score = np.divide(excess, spread, out=np.ones(len(seen)), where=spread > 0)
    return np.sort(seen[np.argsort(-score, kind="stable")[:count]])


@kernel
def _gathered(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.float32, int]:
    """In one pass: the CSR of the genes that have a `column`, each row's total, the least value and the fractions."""
    values, places = np.empty(len(data) + 1, np.float32), np.empty(len(data) + 1, np.int32)
    ends, totals = np.zeros(len(indptr), np.int32), np.empty(len(indptr) - 1)
    filled, least, fractions = np.uint64(0), np.float32(0), 0
    for row in range(len(totals)):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value, place = data[at], column[np.uint32(indices[at])]
            total += value
            least = min(least, value)
            fractions += np.floor(value) < value
            # Written always and kept sometimes, since a branch here could not be predicted.
            values[filled], places[filled] = value, place
            filled += np.uint64(place >= 0)
        ends[row + 1], totals[row] = filled, total
    return values[:filled].copy(), places[:filled].copy(), ends, totals, least, fractions
