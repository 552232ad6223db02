"""Everything said of a row follows from its links, so relabelling never reads the data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.links import Links
from dask_isc.core.status import Status

BOUNDARY_CONFIDENCE = 0.75
_BOUNDARY = int(Status.BOUNDARY)


class Verdict(NamedTuple):
    """One value per row. `confidence` is the share of its links that its cluster holds."""

    label: np.ndarray
    confidence: np.ndarray
    novelty: np.ndarray
    status: np.ndarray


def judge(links: Links, cluster_of: np.ndarray) -> Verdict:
    """Label each row with the cluster that holds most of its links; `cluster_of` has the representatives' ids."""
    label, confidence = np.empty(len(links), np.int32), np.empty(len(links), np.float32)
    status = links.status.copy()
    _vote(frozen(links.targets), frozen(_ballots(links)), frozen(cluster_of), label, confidence, status)
    return Verdict(label, confidence, links.novelty.astype(np.float32), status)


def membership(links: Links, column_of: np.ndarray, n_columns: int) -> np.ndarray:
    """The share of each row's links that each cluster holds. It is all zero for a row without a cluster."""
    shares = link_matrix(links, _ballots(links), len(column_of))
    by_cluster = sparse.csr_array((shares.data, column_of[shares.indices], shares.indptr), (len(links), n_columns))
    return np.minimum(by_cluster.toarray(), 1) * (links.status == Status.MEMBER)[:, None]


def embed(links: Links, embedding: np.ndarray) -> np.ndarray:
    """The mean of the representatives' coordinates, by each row's links. A row that is not there gets NaN."""
    coordinates = (link_matrix(links, links.strengths, len(embedding)) @ embedding).astype(np.float32)
    coordinates[np.isin(links.status, (Status.MISSING, Status.REMOVED))] = np.nan
    return coordinates


def by_nearest(links: Links) -> Links:
    """Each row's first link alone."""
    return replace(links, targets=links.targets[:, :1], strengths=links.strengths[:, :1])


def held_to(links: Links, at: np.ndarray, ids: np.ndarray, cluster_of: np.ndarray) -> Links:
    """The rows `at` get the clusters `ids`: any that its links would put elsewhere is linked to that cluster alone."""
    astray = (judge(links.take(at), cluster_of).label != ids) | (cluster_of[links.targets[at, 0]] != ids)
    own, (known, first) = links.take(at[astray]), np.unique(cluster_of, return_index=True)
    own.targets[:], own.status[:] = first[np.searchsorted(known, ids[astray])][:, None], Status.MEMBER
    return links.put(at[astray], own)


def _ballots(links: Links) -> np.ndarray:
    """The links' strengths, but a row that is itself a representative is never outvoted.

    Otherwise a cluster of very few rows could be left with none.
    """
    itself = np.flatnonzero(links.novelty.view(np.uint16) == 0)
    if len(itself) == 0:
        return links.strengths
    ballots = links.strengths.copy()
    others = ballots[itself, 1:].astype(np.int64)
    ballots[itself, 1:] = others * 254 // np.maximum(others.sum(axis=1, keepdims=True), 254)
    return ballots


def link_matrix(links: Links, strengths: np.ndarray, size: int) -> sparse.csr_array:
    shares = strengths / np.maximum(strengths.sum(axis=1, keepdims=True), 1)
    indptr = np.arange(len(links) + 1) * strengths.shape[1]
    return sparse.csr_array((shares.ravel(), links.targets.ravel(), indptr), shape=(len(links), size))


@kernel
def _vote(
    targets: np.ndarray,
    ballots: np.ndarray,
    cluster_of: np.ndarray,
    label: np.ndarray,
    confidence: np.ndarray,
    status: np.ndarray,
) -> None:
    n_links = targets.shape[1]
    for row in range(len(label)):
        if status[row]:
            label[row], confidence[row] = -1, 0
            continue
        winner, most, total = cluster_of[targets[row, 0]], 0, 0
        for rank in range(n_links):
            total += ballots[row, rank]
            most += ballots[row, rank] * (cluster_of[targets[row, rank]] == winner)
        if 2 * most <= total:
            for rank in range(1, n_links):
                rival, votes = cluster_of[targets[row, rank]], 0
                for other in range(n_links):
                    votes += ballots[row, other] * (cluster_of[targets[row, other]] == rival)
                # Ties go to the lower id, as `argmax` of the probabilities would have it.
                if votes > most or (votes == most and rival < winner):
                    winner, most = rival, votes
        label[row], confidence[row] = winner, np.float32(most) / np.float32(total)
        if confidence[row] < BOUNDARY_CONFIDENCE:
            status[row] = _BOUNDARY
