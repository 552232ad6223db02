"""Cell Ranger's output: a .h5 file, or a folder in Matrix Market form."""

from dataclasses import replace
from typing import Any

import fsspec
import numpy as np
import pandas as pd
from dask.task_spec import Task

from dask_isc.sources import cells
from dask_isc.sources.base import Source
from dask_isc.sources.cell_files import column_values, from_anndata_store, imported_anndata, opened, stored_matrix
from dask_isc.sources.compressed import from_sparse
from dask_isc.sources.locations import public
from dask_isc.sources.reading import Reading
from dask_isc.sources.tags import make_tags

_GENES = "Gene Expression"


def _barcodes(url: str, path: str, start: int, stop: int) -> Any:
    with opened(url) as root:
        return make_tags(pd.Index(column_values(root[path], slice(start, stop)), name="cell"), {})


def from_10x_h5(url: str, reading: Reading) -> Source:
    with opened(url) as root:
        if "obs" in root and "var" in root:
            return from_anndata_store(url, reading)
        genomes = [name for name, node in root.items() if not hasattr(node, "dtype") and "barcodes" in node]
        if not genomes:
            raise ValueError(f"{public(url)} is neither an AnnData nor a matrix from Cell Ranger.")
        if len(genomes) > 1 and reading.key not in genomes:
            raise ValueError(f"{public(url)} holds several genomes. Name one with a key: {', '.join(genomes)}.")
        path = str(reading.key if reading.key in genomes else genomes[0])
        reading.only("a 10x file", *cells.OPTIONS[path != reading.key :])
        group = root[path]
        n_genes, n_cells = map(int, group["shape"][:])
        genes = column_values(group["features/name" if "features" in group else "gene_names"], slice(None))
        kinds = column_values(group["features/feature_type"], slice(None)) if "features" in group else None
    source = stored_matrix(url, path, (n_cells, n_genes))
    source = source.tagged(lambda start, stop: Task(None, _barcodes, url, f"{path}/barcodes", start, stop))
    return _with_10x_genes(source, genes, kinds, reading)


def from_10x_folder(folder: str, reading: Reading) -> Source:
    """Matrix Market text cannot be read in parts, so it is read whole."""
    from scipy.io import mmread

    reading.only("a 10x folder", *cells.OPTIONS[1:])
    fs, path = fsspec.url_to_fs(folder)

    def found(*stems: str) -> str:
        for name in (stem + ending for stem in stems for ending in (".gz", "")):
            if fs.exists(f"{path}/{name}"):
                return f"{folder}/{name}"
        raise FileNotFoundError(f"The 10x folder {public(folder)} has no {stems[0]}.")

    def table(*stems: str) -> pd.DataFrame:
        return pd.read_csv(found(*stems), sep="\t", header=None, dtype=str, keep_default_na=False)

    genes, names = table("features.tsv", "genes.tsv"), pd.Index(table("barcodes.tsv")[0], name="cell")
    with fsspec.open(found("matrix.mtx"), "rb", compression="infer") as file:
        matrix = mmread(file).T
    if matrix.shape != (len(names), len(genes)):
        raise ValueError(
            f"{public(folder)} lists {len(names):,} cells and {len(genes):,} genes for a matrix of {matrix.shape}."
        )
    source = from_sparse(matrix.astype(np.float32))
    source = source.tagged(lambda start, stop: Task(None, make_tags, names[start:stop], {}))
    return _with_10x_genes(source, genes.get(1, genes[0]), genes.get(2), reading)


def _with_10x_genes(source: Source, symbols: Any, kinds: Any, reading: Reading) -> Source:
    """As scanpy reads them: by symbol, made unique, and without antibodies or peaks."""
    genes = imported_anndata().utils.make_index_unique(pd.Index(np.asarray(symbols, object)))
    if reading.transpose:
        return replace(cells.genes_as_rows(source, genes, reading), index=None)
    if kinds is not None and _GENES in set(kinds) and not reading.features:
        reading = replace(reading, exclude=(*(reading.exclude or ()), *genes[np.asarray(kinds) != _GENES]))
    return cells.with_genes(source, genes, reading)
