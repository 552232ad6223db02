"""Raw counts and a satellite tile, from file to file. Run nothing else meanwhile.

python -m benchmarks.kinds [--shrink 1] [WORK ...]
"""

import argparse
import os
import tempfile
import warnings

import anndata
import numpy as np
import pandas as pd
import rasterio
import zarr
from scipy import sparse

from benchmarks import peers
from benchmarks.speed import Data, K, command, show, timed, two_workers, written
from dask_isc.datasets import make_curves

GENES, GENES_A_CELL, CELLS_A_BLOCK = 20_000, 1000, 10_000
SIDE, BANDS, LINES = 10_980, 10, 512


def write_counts(path: str, n_cells: int) -> np.ndarray:
    """An AnnData store of K types, each of which expresses 2% of the genes eight times as much."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.5, GENES) * np.where(rng.random((K, GENES)) < 0.02, 8, 1)
    tables = [rng.choice(GENES, 2**20, p=each / each.sum()).astype(np.int32) for each in rates]
    y = rng.integers(K, size=n_cells)
    obs = pd.DataFrame(index=np.arange(n_cells).astype(str))
    anndata.AnnData(obs=obs, var=pd.DataFrame(index=[f"gene{at}" for at in range(GENES)])).write_zarr(path)
    root = zarr.open_group(path, use_consolidated=False)
    empty = sparse.csr_matrix((0, GENES), dtype="f4")
    anndata.io.write_elem(root, "X", empty, dataset_kwargs={"indptr_dtype": "i8", "chunks": (2**20,)})
    for start in range(0, n_cells, CELLS_A_BLOCK):
        kinds = y[start : start + CELLS_A_BLOCK]
        reads = np.sort(np.array(tables)[kinds[:, None], rng.integers(2**20, size=(len(kinds), GENES_A_CELL))])
        ends = np.arange(len(kinds) + 1) * GENES_A_CELL
        block = sparse.csr_matrix((np.ones(reads.size, "f4"), reads.ravel(), ends), (len(kinds), GENES))
        block.sum_duplicates()
        anndata.io.sparse_dataset(root["X"]).append(block)
    zarr.consolidate_metadata(path)
    os.sync()
    return y


def counts(data: Data) -> None:
    """Sparse counts of 20,000 genes, Zarr to Zarr, on local threads"""
    for n_cells in (250_000 // data.shrink, 10**6 // data.shrink):
        path, model, out = (f"{data.folder}/{name}{n_cells}.zarr" for name in "xmo")
        y = write_counts(path, n_cells)
        ours, peak = command("fit", path, "-k", K, "--model", model, "--out", out)
        show(f"dask-isc fit, {n_cells:,} cells", ours, y, written(f"{out}/label"), note=f"{peak / 1e9:.1f} GB")
        if n_cells < 10**6 // data.shrink:
            peers.scanpy_recipe(anndata.read_zarr(path)[:10_000].copy())
            seconds, labels = timed(lambda path=path: peers.scanpy_recipe(anndata.read_zarr(path)))
            show("scanpy's recipe + Leiden", seconds, y, labels, ours)


def tile(data: Data) -> None:
    """A 10,980 x 10,980 x 10 uint16 tile, on two workers of 2 GB"""
    side, folder = int(SIDE / data.shrink**0.5), data.folder
    rows = zarr.create_array(f"{folder}/x.zarr", shape=(side * side, BANDS), chunks=(2**17, BANDS), dtype="u2")
    y, place = np.empty(side * side, np.int8), rasterio.Affine(10, 0, 4e5, 0, -10, 5e6)
    options = {"tiled": True, "blockxsize": LINES, "blockysize": LINES, "compress": "deflate", "zlevel": 1}
    with rasterio.open(f"{folder}/x.tif", "w", "GTiff", side, side, BANDS, 32633, place, "uint16", **options) as file:
        for top in range(0, side, LINES):
            span = slice(top * side, min(top + LINES, side) * side)
            values, y[span] = make_curves(span.stop - span.start, BANDS, K, block=top)
            rows[span] = values = (5000 + 500 * values).astype("u2")
            file.write(values.T.reshape(BANDS, -1, side), window=((top, span.stop // side), (0, side)))
    os.sync()
    with two_workers(data, "2GB") as client:
        words = "-k", K, "--model", f"{folder}/m.zarr", "--overwrite", "--scheduler", client.scheduler.address
        plain, _ = command("fit", f"{folder}/x.zarr", "--out", f"{folder}/o.zarr", *words)
        show("rows, Zarr to Zarr", plain, y, written(f"{folder}/o.zarr/label"))
        seconds, peak = command("fit", f"{folder}/x.tif", "--out", f"{folder}/o.tif", *words)
    with rasterio.open(f"{folder}/o.tif") as file:
        show("GeoTIFF to GeoTIFF", seconds, y, file.read(1).ravel(), plain, f"client {peak / 1e6:.0f} MB")


WORK = {work.__name__: work for work in (counts, tile)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", metavar="WORK", help=f"of {', '.join(WORK)}; by default all")
    parser.add_argument("--shrink", type=int, default=1, help="use this many times fewer rows")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.work or WORK:
        print(WORK[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            WORK[name](Data(make_curves, 0, args.shrink, folder))


if __name__ == "__main__":
    main()
