"""Agreement with the reference classes of labelled sets, beside the peers.

python -m benchmarks.quality --data DIR [--auto] [--peers]
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from benchmarks import peers
from benchmarks.labelled import ari, labelled_sets, n_classes, nmi
from dask_isc import IncrementalSpectralClustering

SEEDS = range(3)


def labellings(X: np.ndarray, y: np.ndarray, auto: bool, with_peers: bool) -> dict[str, list[np.ndarray]]:
    k = n_classes(y)
    asked = "auto" if auto else k
    found = {"dask-isc": [IncrementalSpectralClustering(asked, random_state=seed).fit_predict(X) for seed in SEEDS]}
    if with_peers and auto:
        found["Leiden"] = [peers.leiden(X)]
    elif with_peers:
        found["k-means"] = [KMeans(k, random_state=seed).fit_predict(X) for seed in SEEDS]
        found["spectral"] = [peers.sklearn_spectral(X, k, "lobpcg")]
        # Whether small islands count among the k matters much, so Leiden may have the better way for each set.
        tried = (peers.leiden(X, k, fewest) for fewest in (20, np.inf))
        found["Leiden"] = [max(tried, key=lambda labels: ari(y, labels))]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of labelled .npz files")
    parser.add_argument("--auto", action="store_true", help="do not give the number of clusters")
    parser.add_argument("--peers", action="store_true", help="also run the peers, which takes minutes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    scores: dict[str, list[np.ndarray]] = {}
    agreement = []
    for name, X, y in labelled_sets(args.data):
        found = labellings(X, y, args.auto, args.peers)
        for method, fits in found.items():
            scores.setdefault(method, []).append(np.mean([(nmi(y, labels), ari(y, labels)) for labels in fits], axis=0))
        agreement += [ari(*pair) for pair in itertools.combinations(found["dask-isc"], 2)]
        strict = np.mean([nmi(y, labels, "max") for labels in found["dask-isc"]])
        each_method = (f"{method} {each[-1][0]:.3f} / {each[-1][1]:.3f} " for method, each in scores.items())
        print(f"{name:24}", *each_method, f"(our NMI over the larger entropy: {strict:.3f})")
    print(f"mean ARI between two of our seeds: {np.mean(agreement):.3f}")
    for method, each in scores.items():
        print("mean NMI / ARI, {}: {:.3f} / {:.3f}".format(method, *np.mean(each, axis=0)))


if __name__ == "__main__":
    main()
