"""The tendency, DBSCAN, side information and granular balls, beside their peers.

python -m benchmarks.methods --data DIR [--streams FILE.npz ...] [MEASURE ...]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import make_blobs
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.labelled import ari, labelled_sets, n_classes, nmi
from benchmarks.speed import timed
from dask_isc import GranularSpectralClustering, IncrementalDBSCAN, TendencyGate, TendencyMonitor, tendency
from dask_isc import IncrementalSpectralClustering as Spectral
from dask_isc.core.indices import specvat
from dask_isc.datasets import make_curves

SEEDS = range(3)
BATCH = 100


def verdicts(args: argparse.Namespace) -> None:
    found = {name: tendency(X).clusterable for name, X, _ in labelled_sets(args.data)}
    print(f"clusterable: {sum(found.values())} of {len(found)}; not", [name for name in found if not found[name]])


def blobs(_: argparse.Namespace) -> None:
    rng, wrong = np.random.default_rng(0), []
    shapes = {
        "Gaussian": rng.standard_normal,
        "uniform": rng.random,
        "skewed": lambda size: rng.lognormal(0, 0.7, size),
        "heavy-tailed": lambda size: rng.standard_t(3, size),
        "rounded": lambda size: np.round(2 * rng.standard_normal(size)),
    }
    cases = list(itertools.product(shapes, (2, 3, 5, 10, 50), (False, True), (False, True), (300, 2000, 20_000)))
    for case in cases:
        shape, width, stretched, outlier, n_rows = case
        X = shapes[shape]((n_rows, width)) * (np.geomspace(1, 20, width) if stretched else 1)
        X[:outlier] += 100 * X.std()
        wrong += [case] * tendency(X).clusterable
    print(f"one blob called clusterable: {len(wrong)} of {len(cases)}", wrong)


def gates(args: argparse.Namespace) -> None:
    for path in args.streams:
        with np.load(path) as saved:
            order = np.random.default_rng(0).permutation(len(saved["y"]))
            X, y = saved["X"][order], saved["y"][order]
        TendencyGate(IncrementalDBSCAN()).partial_fit(X[:50]).partial_fit(X[50:70]).flush()
        monitor, ends = TendencyMonitor(), range(BATCH, len(X) + BATCH, BATCH)
        ours, _ = timed(lambda X=X, monitor=monitor: [monitor.add(each).index() for each in _batches(X)])
        theirs, _ = timed(lambda X=X, ends=ends: [specvat(X[:end][::-1]).n_clusters for end in ends])
        print(f"{path.stem}: the monitor takes {ours:.2f} s in all, and SpecVAT on 1,000 rows {theirs / ours:.1f}x")
        for test in ("mdcg", "mdcg-paper", "specvat"):
            gate = TendencyGate(IncrementalDBSCAN(), test)
            seconds, _ = timed(lambda X=X, gate=gate: [gate.partial_fit(each) for each in _batches(X)] and gate.flush())
            table = contingency_matrix(y, gate.labels_)[:, int(gate.labels_.min() < 0) :]
            accuracy = table[linear_sum_assignment(table, maximize=True)].sum() / len(y)
            print(f"{path.stem}, {test}: {seconds:.2f} s, {gate.n_openings_} openings, accuracy {accuracy:.3f}")


def _batches(X: np.ndarray, size: int = BATCH) -> list[np.ndarray]:
    return np.split(X, range(size, len(X), size))


def dbscan(_: argparse.Namespace) -> None:
    import incdbscan

    X = make_blobs(50_000, 2, centers=20, center_box=(-30, 30), random_state=0)[0]
    for size in (1000, BATCH):
        model, peer = IncrementalDBSCAN(0.2, 10), incdbscan.IncrementalDBSCAN(eps=0.2, min_pts=10)
        ours, _ = timed(lambda model=model, size=size: [*map(model.partial_fit, _batches(X, size)), model.labels_])
        theirs, _ = timed(lambda peer=peer, size=size: list(map(peer.insert, _batches(X, size))))
        print(f"50,000 rows in batches of {size}: {ours:.2f} s; incdbscan {theirs / ours:.1f}x")


def side(args: argparse.Namespace) -> None:
    table = []
    for (name, X, y), seed in itertools.product(labelled_sets(args.data), SEEDS):
        rng, model = np.random.default_rng(seed), Spectral(n_classes(y), random_state=seed)
        told, pairs = (rng.random(len(y)) < 0.01) & (y >= 0), rng.choice(np.flatnonzero(y >= 0), (1000, 2))
        same = y[pairs[:, 0]] == y[pairs[:, 1]]
        found = [
            model.fit_predict(X),
            model.fit_predict(X, known_labels=np.where(told, y, -1)),
            KNeighborsClassifier(1).fit(X[told], y[told]).predict(X),
            model.fit_predict(X, must_link=pairs[same], cannot_link=pairs[~same]),
        ]
        held = np.mean((found[3][pairs[:, 0]] == found[3][pairs[:, 1]]) == same)
        table.append([*(ari(y[~told], labels[~told]) for labels in found), held])
        if seed == SEEDS[-1]:
            print(f"  {name:14}", np.mean(table[-len(SEEDS) :], axis=0).round(3))
    words = "ARI with nothing {:.3f}, 1% of labels {:.3f}, nearest labelled row {:.3f}, 1,000 pairs {:.3f}; {:.2%} hold"
    print(words.format(*np.mean(table, axis=0)))


def granular(args: argparse.Namespace) -> None:
    table = []
    for (_, X, y), seed in itertools.product(labelled_sets(args.data), SEEDS):
        labels = GranularSpectralClustering(n_classes(y), spectral=Spectral(random_state=seed)).fit_predict(X)
        table.append([nmi(y, labels), ari(y, labels)])
    print("granular balls, NMI / ARI: {:.3f} / {:.3f}".format(*np.mean(table, axis=0)))
    X, y = make_curves(10**6)
    ours, _ = timed(lambda: Spectral(10).fit_predict(X))
    seconds, labels = timed(lambda: GranularSpectralClustering(10).fit_predict(X))
    print(f"1M x 50: {seconds / ours:.2f}x the main fit, ARI {ari(y, labels):.3f}")


MEASURES = {measure.__name__: measure for measure in (verdicts, blobs, gates, dbscan, side, granular)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"of {', '.join(MEASURES)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="a folder of labelled .npz files")
    parser.add_argument("--streams", type=Path, nargs="+", default=[], help="labelled .npz files, for the gates")
    args = parser.parse_args()
    for name in args.measures or MEASURES:
        MEASURES[name](args)


if __name__ == "__main__":
    main()
