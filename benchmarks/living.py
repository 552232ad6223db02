"""How well clusters keep their identity, and how well new ones are found.

python -m benchmarks.living --data DIR [--runs FILE.npz] [MEASURE ...]
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.labelled import ari, labelled_sets, n_classes
from dask_isc import IncrementalSpectralClustering

SEEDS = range(3)
Figures = dict[str, list[float]]


def shuffled(X: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, IncrementalSpectralClustering]]:
    for seed in SEEDS:
        order = np.random.default_rng(seed).permutation(len(X))
        yield X[order], y[order], IncrementalSpectralClustering(n_classes(y), random_state=seed)


def stability(X: np.ndarray, y: np.ndarray) -> Figures:
    """Fit 90% and add the rest."""
    kept = []
    for rows, _, model in shuffled(X, y):
        old = 9 * len(rows) // 10
        before = model.fit_predict(rows[:old])
        kept.append(np.mean(model.partial_fit(rows[old:]).labels_[:old] == before))
    return {"old rows that keep their id": kept}


def stream(X: np.ndarray, y: np.ndarray) -> Figures:
    """Fit 20% and add the rest in 40 batches."""
    whole, streamed = [], []
    for rows, classes, model in shuffled(X, y):
        whole.append(ari(classes, model.fit_predict(rows)))
        model.fit(rows[: len(rows) // 5])
        for batch in np.array_split(rows[len(rows) // 5 :], 40):
            model.partial_fit(batch)
        streamed.append(ari(classes, model.labels_))
    return {"ARI of one fit": whole, "ARI of the stream": streamed}


def best_f1(wanted: np.ndarray, labels: np.ndarray, ids: np.ndarray) -> float:
    return max((2 * np.sum(wanted & (labels == i)) / (wanted.sum() + np.sum(labels == i)) for i in ids), default=0.0)


def births(X: np.ndarray, y: np.ndarray) -> Figures:
    """Leave out each class of at least 2% that a fresh fit finds (F1 of 0.8), then add it."""
    found = []
    for rows, classes, model in shuffled(X, y):
        fresh = model.fit_predict(rows)
        known = classes >= 0
        for new in (classes == each for each in np.unique(classes[known])):
            if new.mean() < 0.02 or best_f1(new[known], fresh[known], np.unique(fresh)) < 0.8:
                continue
            ids = model.set_params(n_clusters=n_classes(y) - 1).fit(rows[~new]).cluster_ids_
            model.partial_fit(rows[new])
            order = np.argsort(new, kind="stable")
            born = np.setdiff1d(model.cluster_ids_, ids)
            found.append(best_f1(new[order][known[order]], model.labels_[known[order]], born) >= 0.8)
    return {"left-out classes that get a new id": found}


def false_births(X: np.ndarray, y: np.ndarray) -> Figures:
    """Fit 70%. Add, each to that model, random batches of the rest and the rest of each class."""
    mixed, single = [], []
    for rows, classes, model in shuffled(X, y):
        old = 7 * len(rows) // 10
        model.fit(rows[:old])

        def gives_birth(batch: np.ndarray, model: IncrementalSpectralClustering = model) -> bool:
            return not np.isin(copy.copy(model).partial_fit(batch).cluster_ids_, model.cluster_ids_).all()

        mixed += [gives_birth(batch) for parts in (1, 3, 10) for batch in np.array_split(rows[old:], parts)]
        single += [gives_birth(rows[old:][classes[old:] == each]) for each in np.unique(classes[old:]) if each >= 0]
    return {"births, nothing new": mixed, "births, one known class": single}


def drifting_runs(path: Path) -> None:
    """Cytometry counts `X`, gates `y` and the run of each cell in `batch`: add the runs one by one."""
    with np.load(path) as saved:
        order = np.argsort(saved["batch"], kind="stable")
        X, y, runs = np.arcsinh(saved["X"][order] / 5), saved["y"][order], saved["batch"][order]
    for seed in SEEDS:
        model = IncrementalSpectralClustering(n_classes(y), random_state=seed)
        for run in np.unique(runs):
            model.partial_fit(X[runs == run])
        print(f"runs one by one, seed {seed}: ARI {ari(y, model.labels_):.3f}, {model.n_clusters_} clusters")


MEASURES = {measure.__name__: measure for measure in (stability, stream, births, false_births)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"of {', '.join(MEASURES)}; by default all")
    parser.add_argument("--data", type=Path, help="a folder of labelled .npz files")
    parser.add_argument("--runs", type=Path, help="a cytometry .npz file with runs")
    args = parser.parse_args()
    for measure in (args.measures or MEASURES) if args.data else ():
        totals: Figures = {}
        for name, X, y in labelled_sets(args.data):
            figures = MEASURES[measure](X, y)
            print(f"  {name:14}", *(f"{np.mean(each or [np.nan]):.3f} of {len(each):<3}" for each in figures.values()))
            for what, values in figures.items():
                totals.setdefault(what, []).extend(values)
        for what, values in totals.items():
            print(f"{what}: {np.mean(values):.4f} of {len(values)}", flush=True)
    if args.runs:
        drifting_runs(args.runs)


if __name__ == "__main__":
    main()
