"""Donor effects, found as Harmony finds them, and new donors mapped onto the result as Symphony maps them.

The corrected rows are covered by soft clusters. Each donor has an offset for each of those, and a row is moved back by
a mix of its donor's offsets.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, spans
from dask_isc.core.kmeans import kmeans
from dask_isc.core.nearest import bucket

_ROWS_PER_CENTRE = 30
_MOST_CENTRES = 100
_ROUNDS = 12
_CACHED_ROWS = 1024
# Harmony's σ and θ: how soft the clusters are, and how firmly each is made to hold every donor.
_SOFTNESS = 0.3
_DIVERSITY = 2
# A cluster's own offset counts for half once a donor has this many rows in it, and its usual offset for the rest.
_PRIOR_ROWS = 15
# A new donor may lie this many times as far off as the known ones do. What lies farther is a new type.
_LEEWAY = 2


@dataclass(frozen=True)
class Reference:
    """The rows of donor i that belong to `centres[k]` lie at `centres[k] + offsets[i, k]`.

    `width` is the squared distance over which a row's membership fades, and within `reach` it is at home.
    """

    donors: list[str]
    centres: np.ndarray
    offsets: np.ndarray
    width: float
    reach: float

    def __call__(self, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        import pandas as pd

        rows, (codes, present) = np.array(rows, np.float32), pd.factorize(donors)
        # Rows with a missing value make up one more group, which is left as it is.
        order, bounds = bucket(
            frozen(np.where(np.isfinite(rows).all(axis=1), codes, len(present)).astype(np.int32)), len(present) + 1
        )
        for donor, own in zip(present, np.split(order, bounds[1:-1]), strict=False):
            offsets = self.offsets[self.donors.index(donor)]
            for at in (own[span] for span in spans(len(own), _CACHED_ROWS)):
                rows[at] -= _shares(_squared(rows[at], self.centres + offsets), self.width) @ offsets
        return rows

    def extended(self, rows: np.ndarray, donors: np.ndarray, present: set[str]) -> "Reference":
        """With those of the `present` donors that are new, each placed by its `rows`."""
        new = sorted(present - set(self.donors))
        offsets = [self._placed(rows[donors == donor])[None] for donor in new]
        return replace(self, donors=[*self.donors, *new], offsets=np.concatenate([self.offsets, *offsets]))

    def _placed(self, rows: np.ndarray) -> np.ndarray:
        offsets = np.zeros_like(self.centres)
        lengths = np.linalg.norm(self.offsets, axis=2)
        # With one known donor, nothing says how far donors differ.
        limit = _LEEWAY * np.quantile(lengths, 0.9) if len(self.donors) > 1 else np.sqrt(self.reach)
        for step in range(_ROUNDS if len(rows) else 0):
            squared = _squared(rows, self.centres + offsets)
            closest = squared.min(axis=1, keepdims=True)
            # Rows that are far from all centres may be of a new type, which must not be drawn onto a known one.
            shares = _shares(squared, self.width) * (closest <= max(self.reach, np.median(closest)))
            counts, sums = shares.sum(axis=0)[:, None], shares.T @ rows
            # At first the donor moves as a whole, so that no cluster is matched with its neighbour.
            offsets = _offsets(sums - counts * self.centres, counts, np.inf if step < _ROUNDS // 2 else _PRIOR_ROWS)
            offsets *= np.minimum(1, limit / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-30))
        return offsets.astype(np.float32)


def _squared(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    middle = centres.mean(axis=0)
    rows, centres = rows - middle, centres - middle
    return np.einsum("ij,ij->i", rows, rows)[:, None] - 2 * rows @ centres.T + np.einsum("ij,ij->i", centres, centres)


def _shares(squared: np.ndarray, width: float) -> np.ndarray:
    # The floor keeps clear of subnormal numbers, which are slow.
    shares = np.exp(np.maximum((squared.min(axis=1, keepdims=True) - squared) / np.float32(width), -40))
    return shares / shares.sum(axis=1, keepdims=True)


def _offsets(excess: np.ndarray, counts: np.ndarray, prior_rows: float) -> np.ndarray:
    """From the sums (..., centres, features) of `counts` rows' differences from the centres."""
    usual = excess.sum(axis=-2, keepdims=True) / (counts.sum(axis=-2, keepdims=True) + _PRIOR_ROWS)
    return usual + (excess - counts * usual) / (counts + prior_rows)


def learn_reference(rows: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> Reference:
    names, donor = np.unique(donors, return_inverse=True)
    members = [np.flatnonzero(donor == each) for each in range(len(names))]
    by_donor = sparse.csr_array((np.ones(len(rows), np.float32), (donor, np.arange(len(rows)))))
    size = np.median(np.square(rows - rows.mean(axis=0), dtype=np.float64).sum(axis=1))
    width, corrected = _SOFTNESS * float(size) or 1.0, rows.copy()
    centres = kmeans(rows, int(np.clip(len(rows) // _ROWS_PER_CENTRE, 1, _MOST_CENTRES)), rng)[0]
    for _ in range(_ROUNDS):
        shares = _mixed(_shares(_squared(corrected, centres), width), donor, by_donor)
        counts = (by_donor @ shares)[..., None]
        sums = np.stack([shares[at].T @ rows[at] for at in members])
        centres = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-30)
        offsets = _offsets(sums - counts * centres, counts, _PRIOR_ROWS).astype(np.float32)
        for at, own in zip(members, offsets, strict=True):
            corrected[at] = rows[at] - shares[at] @ own
    reach = float(np.quantile(_squared(corrected, centres).min(axis=1), 0.95))
    return Reference(names.tolist(), centres.astype(np.float32), offsets, width, max(reach, 0.0))


def _mixed(shares: np.ndarray, donor: np.ndarray, by_donor: sparse.csr_array) -> np.ndarray:
    """The shares, leaned towards the clusters that hold too few of a row's own donor."""
    portion = np.bincount(donor)[:, None] / len(donor)
    lean, leaned = np.ones((len(portion), shares.shape[1]), np.float32), shares
    for _ in range(4):
        held = by_donor @ leaned
        wanted = ((portion * held.sum(axis=0) + 1) / (held + 1)) ** _DIVERSITY
        # A full step would overshoot, since all rows take it at once.
        lean = (lean ** (_DIVERSITY / (1 + _DIVERSITY)) * wanted ** (1 / (1 + _DIVERSITY))).astype(np.float32)
        leaned = shares * lean[donor]
        leaned /= leaned.sum(axis=1, keepdims=True)
    return leaned
