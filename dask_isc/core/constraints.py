"""What the user knows of some rows, and clusters for those rows that honour all of it."""

import heapq
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

_SEARCH_STEPS = 100_000
_TABOO_STEPS = 10


def _no_pairs() -> np.ndarray:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Known:
    """Pairs of row numbers that `must` and `cannot` share a cluster, and the pairs (row, i) of rows `labelled` with
    `names[i]`. That label's cluster is `ids[i]`.
    """

    must: np.ndarray = field(default_factory=_no_pairs)
    cannot: np.ndarray = field(default_factory=_no_pairs)
    labelled: np.ndarray = field(default_factory=_no_pairs)
    names: tuple[str, ...] = ()
    ids: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(len(self.must) or len(self.cannot) or len(self.labelled))

    @property
    def rows(self) -> np.ndarray:
        return np.unique(np.concatenate([self.must.ravel(), self.cannot.ravel(), self.labelled[:, 0]]))

    def joined(self, later: "Known") -> "Known":
        """A row that is labelled again has the `later` label. New labels have no cluster yet."""
        names = tuple(dict.fromkeys((*self.names, *later.names)))
        places = np.array([names.index(name) for name in later.names], np.int64)
        labelled = np.concatenate([np.c_[later.labelled[:, 0], places[later.labelled[:, 1]]], self.labelled])
        must, cannot = (
            np.unique(np.sort(np.concatenate(both)), axis=0)
            for both in ((self.must, later.must), (self.cannot, later.cannot))
        )
        labelled = labelled[np.unique(labelled[:, 0], return_index=True)[1]]
        return Known(must, cannot, labelled, names, (*self.ids, *[-1] * (len(names) - len(self.ids))))

    def among(self, rows: np.ndarray) -> "Known":
        """What concerns those rows alone."""
        must, cannot = (pairs[np.isin(pairs, rows).all(axis=1)] for pairs in (self.must, self.cannot))
        return replace(self, must=must, cannot=cannot, labelled=self.labelled[np.isin(self.labelled[:, 0], rows)])

    def check(self) -> None:
        """Refuse a contradiction, naming a chain of rows that shows it."""
        rows = self.rows
        first_of_label = self.labelled[np.unique(self.labelled[:, 1], return_index=True)[1]]
        alike = np.c_[
            self.labelled[:, 0], first_of_label[np.searchsorted(first_of_label[:, 1], self.labelled[:, 1]), 0]
        ]
        ties = _adjacency(np.searchsorted(rows, np.concatenate([self.must, alike])), len(rows))
        group = connected_components(ties)[1]
        by_group = first_of_label[np.argsort(group[np.searchsorted(rows, first_of_label[:, 0])]), 0]
        for pairs, how in ((self.cannot, "a cannot-link"), (np.c_[by_group[:-1], by_group[1:]], "different labels")):
            for a, b in (at := np.searchsorted(rows, pairs))[group[at[:, 0]] == group[at[:, 1]]][:1]:
                chain, before = [a], breadth_first_order(ties, b)[1]
                while chain[-1] != b:
                    chain.append(before[chain[-1]])
                raise ValueError(
                    f"Rows {rows[a]} and {rows[b]} have {how}, yet must-links or a shared label tie them together: "
                    f"{' - '.join(map(str, rows[chain]))}."
                )


def _adjacency(pairs: np.ndarray, size: int) -> sparse.csr_array:
    one_way = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    return (one_way + one_way.T).tocsr()


def assign(known: Known, shares: sparse.csr_array, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cluster id for each of `known.rows`, whose links give them `shares` in the clusters `ids`.

    Also returns the cannot-links that are broken, if no way was found to keep them all.
    """
    rows = known.rows
    group = connected_components(_adjacency(np.searchsorted(rows, known.must), len(rows)))[1]
    liking = (sparse.csr_array((np.ones(len(rows)), (group, np.arange(len(rows))))) @ shares).tocsr()
    column, fixed = np.asarray(liking.argmax(axis=1)).ravel(), np.zeros(liking.shape[0], bool)
    wanted = np.array(known.ids, np.int64)[known.labelled[:, 1]]
    # A label whose cluster the user has since split or merged away binds its rows no more.
    at = group[np.searchsorted(rows, known.labelled[np.isin(wanted, ids), 0])]
    column[at], fixed[at] = np.searchsorted(ids, wanted[np.isin(wanted, ids)]), True

    foes = group[np.searchsorted(rows, known.cannot)]
    if (column[foes[:, 0]] == column[foes[:, 1]]).any():
        involved, pairs = np.unique(foes, return_inverse=True)
        apart = _adjacency(pairs.reshape(-1, 2), len(involved))
        column[involved] = _coloured(apart, liking[involved].toarray(), np.where(fixed, column, -1)[involved])
    return ids[column[group]], known.cannot[column[foes[:, 0]] == column[foes[:, 1]]]


def _coloured(apart: sparse.csr_array, liking: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Brélaz's order, which is exact for two colours: next is the node with the fewest left, and then the surest."""
    foes, free = np.split(apart.indices, apart.indptr[1:-1]), colour < 0
    clashes = np.zeros(liking.shape, np.int64)
    for node in np.flatnonzero(~free):
        clashes[foes[node], colour[node]] += 1

    def urgency(node: Any) -> tuple[Any, ...]:
        return -np.count_nonzero(clashes[node]), -liking[node].max(), node

    queue = sorted(map(urgency, np.flatnonzero(free)))
    while queue:
        if colour[node := heapq.heappop(queue)[2]] < 0:
            colour[node] = np.lexsort((-liking[node], clashes[node]))[0]
            clashes[foes[node], colour[node]] += 1
            for foe in foes[node][colour[foes[node]] < 0]:
                heapq.heappush(queue, urgency(foe))

    return _mended(foes, clashes, colour, free) if liking.shape[1] > 2 else colour


def _mended(foes: list[np.ndarray], clashes: np.ndarray, colour: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Hertz and de Werra's search: the best move of a node that clashes, but not back to a colour that it just had."""
    taboo, rng, nodes = np.zeros_like(clashes), np.random.default_rng(0), np.arange(len(colour))
    for step in range(1, _SEARCH_STEPS):
        if not len(troubled := np.flatnonzero(free & (clashes[nodes, colour] > 0))):
            break
        change = (
            clashes[troubled]
            - clashes[troubled, colour[troubled]][:, None]
            + rng.random((len(troubled), clashes.shape[1]))
        )
        change[np.arange(len(troubled)), colour[troubled]] = np.inf
        change += len(nodes) * (taboo[troubled] > step)
        at, new = np.unravel_index(change.argmin(), change.shape)
        node = troubled[at]
        taboo[node, colour[node]] = step + rng.integers(_TABOO_STEPS) + len(troubled)
        clashes[foes[node], colour[node]] -= 1
        clashes[foes[node], new] += 1
        colour[node] = new
    return colour
