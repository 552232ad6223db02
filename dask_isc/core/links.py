"""A row's whole state: its links to the nearest representatives, its novelty and its status."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dask_isc.core.compiled import Mapper, frozen, kernel, spans
from dask_isc.core.nearest import SPAN
from dask_isc.core.status import Status

if TYPE_CHECKING:
    from dask_isc.core.index import Index

NOVELTY_LIMIT = 2.0
_LINKED, _MISSING, _NOVEL = int(Status.MEMBER), int(Status.MISSING), int(Status.NOVEL)


@dataclass(frozen=True)
class Links:
    """For n rows with s links each, nearest first.

    `targets` (n, s) uint16 are representatives and `strengths` (n, s) uint8 are relative to the first, which is 255.
    `novelty` is float16. `status` is `MEMBER` for a linked row, else why the row takes no part. `weight` is the
    float32 sample weight, or None when all are 1.
    """

    targets: np.ndarray
    strengths: np.ndarray
    novelty: np.ndarray
    status: np.ndarray
    weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.status)

    def take(self, at: np.ndarray | slice) -> "Links":
        weight = None if self.weight is None else self.weight[at]
        return Links(self.targets[at], self.strengths[at], self.novelty[at], self.status[at], weight)

    def put(self, at: np.ndarray, other: "Links") -> "Links":
        """A copy in which the rows at `at` are `other`'s."""
        positions = np.arange(len(self))
        positions[at] = len(self) + np.arange(len(other))
        return Links.joined([self, other]).take(positions)

    def weights(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.weight is None else self.weight

    def counted(self) -> np.ndarray:
        """Which rows have a part in W."""
        linked = self.status == Status.MEMBER
        return linked if self.weight is None else linked & (self.weight > 0)

    @staticmethod
    def joined(parts: Sequence["Links"]) -> "Links":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.targets, part.strengths, part.novelty, part.status) for part in parts), strict=True)
        targets, strengths, novelty, status = map(np.concatenate, columns)
        weighted = any(part.weight is not None for part in parts)
        weight = np.concatenate([part.weights() for part in parts]) if weighted else None
        return Links(targets, strengths, novelty, status, weight)

    @staticmethod
    def blank(n_rows: int, n_links: int, status: Status) -> "Links":
        return Links(
            np.zeros((n_rows, n_links), np.uint16),
            np.zeros((n_rows, n_links), np.uint8),
            np.full(n_rows, np.nan, np.float16),
            np.full(n_rows, status, np.uint8),
        )


def link(rows: np.ndarray, index: "Index", n_links: int, weight: np.ndarray | None, mapper: Mapper) -> Links:
    """Link float32 `rows` with strengths d[s + 1] - d[j], d being the sorted squared distances.

    That needs no bandwidth, ignores the data's units and fades to zero at the edge, so near-ties barely matter.
    """
    targets, strengths = np.empty((len(rows), n_links), np.uint16), np.empty((len(rows), n_links), np.uint8)
    novelty, status = np.empty(len(rows), np.float32), np.empty(len(rows), np.uint8)
    for span in spans(len(rows), SPAN):
        found = index.search(rows[span], min(n_links + 1, len(index)), mapper)
        _encode(*found, frozen(index.radius), targets[span], strengths[span], novelty[span], status[span])
    return Links(targets, strengths, novelty.astype(np.float16), status, weight)


@kernel
def _encode(
    neighbours: np.ndarray,
    distance: np.ndarray,
    radius: np.ndarray,
    targets: np.ndarray,
    strengths: np.ndarray,
    novelty: np.ndarray,
    status: np.ndarray,
) -> None:
    found = min(targets.shape[1], neighbours.shape[1])
    for row in range(len(status)):
        closest, edge = distance[row, 0], distance[row, -1]
        strangeness = np.sqrt(closest / radius[neighbours[row, 0]])
        novelty[row] = 65504 if strangeness > 65504 else strangeness  # the largest float16
        if strangeness <= NOVELTY_LIMIT:
            status[row] = _LINKED
        else:
            status[row] = _MISSING if np.isnan(closest) else _NOVEL
        # Tied distances get equal strengths.
        scale = np.float32(255) / (edge - closest) if closest + 1e-30 < edge < np.inf else np.float32(0)
        for rank in range(found):
            targets[row, rank] = neighbours[row, rank]
            strengths[row, rank] = np.int32((edge - distance[row, rank]) * scale + np.float32(0.5)) if scale else 255
        for rank in range(found, targets.shape[1]):
            targets[row, rank], strengths[row, rank] = neighbours[row, 0], 0
