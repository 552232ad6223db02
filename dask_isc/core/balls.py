"""Granular balls around the k-means centres of a spectral embedding."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr

from dask_isc.core.compiled import spans
from dask_isc.core.label import embed, judge
from dask_isc.core.links import Links
from dask_isc.core.status import Status

NOISE, CORE, BOUNDARY = 0, 1, 2
_RADII = 100


@dataclass(frozen=True)
class Balls:
    """`places` are the representatives in the embedding, and `label` their clusters in the complete labelling."""

    places: np.ndarray
    centres: np.ndarray
    radii: np.ndarray
    label: np.ndarray

    @staticmethod
    def around(
        centres: np.ndarray, owner: np.ndarray, places: np.ndarray, rows: np.ndarray, weights: np.ndarray
    ) -> "Balls":
        """Each radius has the best geometric mean, by `weights`, of specificity, coverage and homogeneity."""
        count, distance = len(centres), cdist(places, centres)
        radii, shares = np.empty(count), np.arange(1, _RADII + 1) / _RADII
        for ball, own in enumerate(distance.T):
            farthest = own.max() or 1.0
            step = np.clip(np.ceil(own / farthest * _RADII) - 1, 0, _RADII - 1).astype(np.int64)
            inside = np.bincount(step * count + owner, rows, _RADII * count).reshape(_RADII, count).cumsum(axis=0)
            held = inside.sum(axis=1)
            entropy = entr(inside / np.maximum(held, 1e-30)[:, None]).sum(axis=1) / np.log(max(count, 2))
            merits = np.array([1 - shares, np.minimum(1, held / inside[-1, ball]), np.maximum(1 - entropy, 0)])
            radii[ball] = farthest * shares[np.prod(merits ** weights[:, None], axis=0).argmax()]
        within = distance <= radii
        return Balls(places, centres, radii, _extended(places, within.argmax(axis=1), within.sum(axis=1) == 1, owner))

    def kinds_and_labels(self, links: Links) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row is `NOISE`, `CORE` or `BOUNDARY`, and its cluster in the complete labelling."""
        kind, label = np.empty(len(links), np.uint8), judge(links, self.label).label
        for span in spans(len(links), 2**22 // len(self.centres)):
            places = embed(links.take(span), self.places)
            # For a direction, the squared distance from a centre c is 1 - 2 p·c + c·c.
            limit = (1 + np.square(self.centres).sum(axis=1) - self.radii**2) / 2
            within = places @ self.centres.T >= np.linalg.norm(places, axis=1, keepdims=True) * limit.astype(np.float32)
            kind[span] = np.minimum(within.sum(axis=1), BOUNDARY) * (links.status[span] == Status.MEMBER)
            label[span] = np.where(kind[span] == CORE, within.argmax(axis=1), label[span])
        return kind, label


def _extended(places: np.ndarray, ball: np.ndarray, is_core: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The others take the vote of their √n nearest core places, each weighted by 1 / distance."""
    label, core = np.where(is_core, ball, owner).astype(np.int32), np.flatnonzero(is_core)
    if len(core):
        distance, count = cdist(places[~is_core], places[core]), int(np.sqrt(len(core)))
        near = np.argpartition(distance, count - 1)[:, :count]
        votes = np.zeros((len(near), label.max() + 1))
        weight = 1 / (np.take_along_axis(distance, near, axis=1) + 1e-30)
        np.add.at(votes, (np.arange(len(near))[:, None], label[core][near]), weight)
        label[~is_core] = votes.argmax(axis=1)
    return label
