"""What upkeep remembers between updates."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dask_isc.core.hashing import scrambled
from dask_isc.core.sums import Sums, move_counts, move_upper


@dataclass(frozen=True)
class KeptRows:
    """Rows as the user gave them, in order of their `numbers`."""

    numbers: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, at: np.ndarray | slice) -> "KeptRows":
        return KeptRows(self.numbers[at], self.rows[at])

    def thinned(self, count: int) -> "KeptRows":
        """At most `count` rows, picked by their numbers alone, so that blocks can be thinned in any order."""
        if len(self) <= count:
            return self
        return self.take(np.sort(np.argpartition(scrambled(self.numbers), count)[:count]))

    @staticmethod
    def none(n_features: int) -> "KeptRows":
        return KeptRows(np.empty(0, np.int64), np.empty((0, n_features), np.float32))

    @staticmethod
    def joined(parts: list["KeptRows"]) -> "KeptRows":
        """All the rows, once each."""
        if len(filled := [part for part in parts if len(part)]) < 2:
            return (filled or parts)[0]
        numbers, first = np.unique(np.concatenate([part.numbers for part in parts]), return_index=True)
        return KeptRows(numbers, np.concatenate([part.rows for part in parts])[first])


@dataclass(frozen=True)
class Watch:
    """The model as it was at its last few milestones, against which change is measured.

    `settled` is the upper triangle of W when each cluster last changed shape, `homes_at_selection` the rows at each
    representative when they were chosen, and `drawn_at_look` their links when splits were last looked for. `changed`
    counts every row ever added, removed or replaced. `changed_at_revision` is None when one is called for, and
    `held_at_cut` once a fresh cut could only do harm. A `provisional` model began as a stream, and is cut anew
    while it is small.
    """

    settled: sparse.csr_array
    homes_at_selection: np.ndarray
    drawn_at_look: np.ndarray
    selected_at: float
    held_at_selection: int
    held_at_cut: int | None
    changed: int = 0
    changed_at_selection: int = 0
    changed_at_revision: int | None = 0
    unexamined: int = 0
    provisional: bool = False
    refresh_due: str | None = None

    @staticmethod
    def begun(sums: Sums, n_held: int, provisional: bool, changed: int = 0) -> "Watch":
        """For representatives that have just been chosen."""
        homes, drawn = sums.tally
        return Watch(sums.upper, homes, drawn, time.time(), n_held, n_held, changed, changed, changed, 0, provisional)

    def moved(self, successor: np.ndarray, size: int) -> "Watch":
        return replace(
            self,
            settled=move_upper(self.settled, successor, size),
            homes_at_selection=move_counts(self.homes_at_selection, successor, size),
            drawn_at_look=move_counts(self.drawn_at_look, successor, size),
        )
