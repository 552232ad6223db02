"""Raw rows to float32 points: the metric's own shaping of each row, then a shift and a scale for all."""

from dataclasses import dataclass

import numpy as np

_ROWS_TO_LEARN_FROM = 256
# float32 has digits and range to spare within these, so such rows are used as they are, without a copy.
_HARMLESS_OFFSET = 16
_HARMLESS_EXPONENT = 20


def as_floats(rows: np.ndarray) -> np.ndarray:
    """Numeric rows in the narrower float type that holds them exactly, with NaN for masked values."""
    kind = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    return np.ma.filled(rows.astype(kind), np.nan) if isinstance(rows, np.ma.MaskedArray) else np.asarray(rows, kind)


def shaped(rows: np.ndarray, metric: str) -> np.ndarray:
    """Float rows whose Euclidean distances rank as `metric` does. A row with no direction becomes NaN."""
    if metric == "euclidean":
        return rows
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        rows = rows.astype(np.float64)
        if metric == "correlation":
            rows -= rows[:, :1].copy()  # makes a constant row exactly zero, which its rounded mean would not
            rows -= rows.mean(axis=1, keepdims=True)
        return (rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]).astype(np.float32)


def refuse_infinities(rows: np.ndarray, suspects: np.ndarray, first_row: int | None) -> None:
    """Raise if one of the rows at `suspects` holds an infinity. `first_row` numbers them in the message."""
    at, column = np.nonzero(np.isinf(rows[suspects]))
    if len(at):
        place = "" if first_row is None else f"row {first_row + suspects[at[0]]}, "
        raise ValueError(
            f"The input contains infinity ({place}column {column[0]}). Replace it with a number, or with NaN to "
            "leave that row out."
        )


@dataclass(frozen=True)
class Space:
    """A point is `(shaped(row, metric) - centre) * scale`."""

    metric: str
    centre: np.ndarray
    scale: float

    @property
    def n_features(self) -> int:
        return len(self.centre)

    @staticmethod
    def learn(sample: np.ndarray, metric: str) -> "Space":
        """From shaped rows in random order, none missing. Medians keep outliers from having a say."""
        sample = sample[:_ROWS_TO_LEARN_FROM].astype(np.float64)
        if len(sample) == 0:
            return Space(metric, np.zeros(sample.shape[1]), 1.0)
        centre = np.quantile(sample, 0.5, axis=0, method="lower")
        reach = np.abs(sample - centre).max(axis=1)
        spread = np.quantile(reach[reach > 0], 0.5, method="lower") if reach.any() else np.abs(centre).max()
        if np.abs(centre).max() < _HARMLESS_OFFSET * spread:
            centre = np.zeros_like(centre)
        exponent = int(np.frexp(spread)[1])
        return Space(metric, centre, 1.0 if abs(exponent) <= _HARMLESS_EXPONENT else 2.0**-exponent)

    def place(self, rows: np.ndarray) -> np.ndarray:
        """Shaped rows as contiguous float32 points. One that overflows is infinitely far, and so it should be."""
        with np.errstate(over="ignore"):
            if self.scale != 1 or self.centre.any():
                rows = rows - self.centre
                rows *= self.scale
            return np.ascontiguousarray(rows, np.float32)

    def carry(self, points: np.ndarray, other: "Space") -> np.ndarray:
        """Points of this space, in `other`."""
        return other.place(points.astype(np.float64) / self.scale + self.centre)

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Float rows, as the user has them, as points."""
        return self.place(shaped(rows, self.metric))
