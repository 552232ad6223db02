"""AnnData objects, and what they have in common with such files: which matrix to read, and the names on its axes."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.task_spec import Task
from scipy import sparse

from dask_isc.features.counts import look_like_counts
from dask_isc.features.matrices import dense, divided, mapped, moments, row_sums
from dask_isc.features.preparation import listed
from dask_isc.sources.base import Source
from dask_isc.sources.compressed import from_sparse
from dask_isc.sources.dask_arrays import from_dask
from dask_isc.sources.matching import matched, require
from dask_isc.sources.memory import from_memory
from dask_isc.sources.reading import Reading
from dask_isc.sources.tags import make_tags

OPTIONS = ("key", "features", "exclude", "batch_key", "transpose")
# To cluster genes, this many cells stand for all.
_MOST_CELLS = 50_000
_MOST_VALUES = 2**27


def matrix_key(present: Collection[str], key: str | None) -> str:
    """The path of the matrix that `key` means, among those `present`, such as X, layers/counts or obsm/X_pca."""
    wanted = ["X"] if key is None else [key, f"obsm/{key}", f"layers/{key}", f"{key}/X"]
    if found := [path for path in wanted if path in present]:
        return found[0]
    if not present:
        raise ValueError("This AnnData holds no matrix: it has no X, no layer and nothing in obsm.")
    raise ValueError(f"This AnnData has no {wanted[0]}. Name one of its matrices with a key: {listed(present, 20)}.")


def carried_columns(columns: Collection[str], reading: Reading) -> list[str]:
    """The columns of obs with the donors and the known labels, if any."""
    donors = None if reading.batch_key == "file" and "file" not in columns else reading.batch_key
    wanted = {"batch_key": donors, "known_labels": reading.carry}
    return [require(list(columns), [name], option)[0] for option, name in wanted.items() if name is not None]


def with_genes(source: Source, genes: Any, reading: Reading) -> Source:
    """`genes` names the columns, unless they are those of an embedding."""
    if genes is None:
        reading.only("an embedding", "key", "batch_key")
        return source
    names = tuple(map(str, genes))
    # anndata numbers the genes that were given no names.
    features = None if names == tuple(map(str, range(len(names)))) and not reading.features else names
    source = replace(source, nature=replace(source.nature, kind="cells", features=features))
    if reading.later or not (reading.features or reading.exclude):
        return source
    left_out = set(require(names, reading.exclude or (), "exclude"))
    chosen = require(names, reading.features, "features") if reading.features else names
    source = replace(source, nature=replace(source.nature, features=names))
    return matched(source, [name for name in dict.fromkeys(chosen) if name not in left_out], lenient=True)


def from_anndata(cells: Any, reading: Reading) -> Source:
    reading.only("an AnnData", *OPTIONS)
    has_x = "X" in cells.file if cells.isbacked else cells.X is not None
    present = [
        *["X"] * has_x,
        *["raw/X"] * (cells.raw is not None),
        *(f"{group}/{name}" for group in ("layers", "obsm") for name in getattr(cells, group) if name is not None),
    ]
    path = matrix_key(present, reading.key)
    group, _, name = path.partition("/")
    genes = None if group == "obsm" else (cells.raw if group == "raw" else cells).var_names
    if cells.isbacked and group == "X" and not cells.is_view:
        from dask_isc.sources.cell_files import stored_matrix

        matrix = stored_matrix(str(cells.filename), path)
    else:
        matrix = cells.X if group == "X" else cells.raw.X if group == "raw" else getattr(cells, group)[name]
    source = _from_matrix(matrix)
    if reading.transpose:
        return genes_as_rows(source, genes, reading)
    names = pd.Index(cells.obs_names)
    donors = {name: np.asarray(cells.obs[name]) for name in carried_columns(cells.obs.columns, reading)}

    def tags(start: int, stop: int) -> Task:
        return Task(None, make_tags, names[start:stop], {name: each[start:stop] for name, each in donors.items()})

    return replace(with_genes(source.tagged(tags), genes, reading), index=names)


def _from_matrix(matrix: Any) -> Source:
    if isinstance(matrix, Source):
        return matrix
    if dask.is_dask_collection(matrix):
        return from_dask(matrix)
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    return from_sparse(matrix) if sparse.issparse(matrix) else from_memory(matrix)


def genes_as_rows(cells: Source, genes: Any, reading: Reading) -> Source:
    """Counts are normalised cell by cell, and each gene is scaled to unit variance, so its pattern is what counts."""
    reading.only("genes as rows", "key", "transpose")
    if genes is None:
        raise ValueError("An embedding has no genes. To cluster those, choose X or a layer.")
    most = min(_MOST_CELLS, int(_MOST_VALUES / max(cells.nature.stored_values or cells.n_features, 1)))
    step = max(1, -(-(cells.n_rows or 0) // most))
    rows = sparse.vstack([sparse.csr_array(cells.read(block)[::step]) for block in cells.blocks], "csr", np.float32)
    notes = [f"Described each gene by {rows.shape[0]:,} of the cells, and scaled it to unit variance."]
    if look_like_counts(rows, of_cells=True):
        totals = row_sums(rows)
        rows = mapped(divided(rows[totals > 0], totals[totals > 0] / np.median(totals[totals > 0])), np.log1p)
        notes.insert(0, "Took the values for raw counts: normalised each cell, and took log(1 + x).")
    mean, variance = moments(rows)
    rows = divided(sparse.csr_array(rows.T), np.sqrt(variance))
    if rows.shape[0] * rows.shape[1] <= _MOST_VALUES:
        rows = dense(rows) - (mean / np.sqrt(np.where(variance > 0, variance, 1))).astype(np.float32)[:, None]
    names = pd.Index(genes)
    source = _from_matrix(rows).tagged(lambda start, stop: Task(None, make_tags, names[start:stop], {}))
    return replace(source, nature=replace(source.nature, notes=tuple(notes)), index=names)
