"""Cluster a Zarr array on a Dask cluster, save the model, and label new rows with it."""

import tempfile

from distributed import Client
from sklearn.metrics import adjusted_rand_score

from dask_isc import IncrementalSpectralClustering, load
from dask_isc.datasets import make_curves, write_curves

if __name__ == "__main__":
    # On several machines, connect to your own scheduler, and use a folder that all of them share.
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=2, host="127.0.0.1", dashboard_address=None):
        curves = write_curves(f"{folder}/rows.zarr", 300_000)

        model = IncrementalSpectralClustering(n_clusters=10, work_dir=folder).fit(f"{folder}/rows.zarr")
        print("ARI:", round(adjusted_rand_score(curves, model.labels_.compute()), 3))
        model.save(f"{folder}/model.zarr")

        new_rows, _ = make_curves(5, block=99)
        print("New rows:", load(f"{folder}/model.zarr").predict(new_rows))
