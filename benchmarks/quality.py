"""Agreement with the reference classes of labelled sets, beside the peers.

python -m benchmarks.quality --data DIR [--auto] [--peers]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from benchmarks import peers
from benchmarks.labelled import ari, labelled_sets, n_classes, nmi
from dask_isc import IncrementalSpectralClustering

SEEDS = range(3)


def labellings(X: np.ndarray, k: int, auto: bool, with_peers: bool) -> dict[str, list[np.ndarray]]:
    asked = "auto" if auto else k
    found = {"dask-isc": [IncrementalSpectralClustering(asked, random_state=seed).fit_predict(X) for seed in SEEDS]}
    if with_peers and auto:
        found["Leiden"] = [peers.leiden(X)]
    elif with_peers:
        found["k-means"] = [KMeans(k, random_state=seed).fit_predict(X) for seed in SEEDS]
        found["spectral"] = [peers.sklearn_spectral(X, k, "lobpcg")]
        found["Leiden"] = [peers.leiden(X, k)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of labelled .npz files")
    parser.add_argument("--auto", action="store_true", help="do not give the number of clusters")
    parser.add_argument("--peers", action="store_true", help="also run the peers, which takes minutes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    scores: dict[str, list[np.ndarray]] = {}
    for name, X, y in labelled_sets(args.data):
        for method, fits in labellings(X, n_classes(y), args.auto, args.peers).items():
            scores.setdefault(method, []).append(np.mean([(nmi(y, labels), ari(y, labels)) for labels in fits], axis=0))
        print(f"{name:24}", *(f"{method} {each[-1][0]:.3f} / {each[-1][1]:.3f} " for method, each in scores.items()))
    for method, each in scores.items():
        print("mean NMI / ARI, {}: {:.3f} / {:.3f}".format(method, *np.mean(each, axis=0)))


if __name__ == "__main__":
    main()
