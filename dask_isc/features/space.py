"""Prepared rows to float32 points: one shift and one scale for all, so that no digits are wasted."""

from dataclasses import dataclass

import numpy as np

_ROWS_TO_LEARN_FROM = 256
# float32 has digits and range to spare within these, so such rows are used as they are, without a copy.
_HARMLESS_OFFSET = 16
_HARMLESS_EXPONENT = 20


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrower float type that holds such numbers exactly."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_floats(rows: np.ndarray) -> np.ndarray:
    """Numeric rows as floats, with NaN for masked values."""
    kind = float_type(rows.dtype)
    return np.ma.filled(rows.astype(kind), np.nan) if isinstance(rows, np.ma.MaskedArray) else np.asarray(rows, kind)


def refuse_infinities(rows: np.ndarray, suspects: np.ndarray, first_row: int | None) -> None:
    """Raise if one of the rows at `suspects` holds an infinity. `first_row` numbers them in the message."""
    at, column = np.nonzero(np.isinf(rows[suspects]))
    if len(at):
        raise infinity_error(suspects[at[0]], column[0], first_row)


def infinity_error(row: int, column: int, first_row: int | None) -> ValueError:
    place = "" if first_row is None else f"row {first_row + row}, "
    return ValueError(
        f"The input contains infinity ({place}column {column}). Replace it with a number, or with NaN to leave that "
        "row out."
    )


@dataclass(frozen=True)
class Space:
    """A point is `(row - centre) * scale`."""

    centre: np.ndarray
    scale: float

    @property
    def n_features(self) -> int:
        return len(self.centre)

    @staticmethod
    def learn(sample: np.ndarray) -> "Space":
        """From rows in random order, none missing. Medians keep outliers from having a say."""
        sample = sample[:_ROWS_TO_LEARN_FROM].astype(np.float64)
        if len(sample) == 0:
            return Space(np.zeros(sample.shape[1]), 1.0)
        centre = np.quantile(sample, 0.5, axis=0, method="lower")
        reach = np.abs(sample - centre).max(axis=1)
        spread = np.quantile(reach[reach > 0], 0.5, method="lower") if reach.any() else np.abs(centre).max()
        if np.abs(centre).max() < _HARMLESS_OFFSET * spread:
            centre = np.zeros_like(centre)
        exponent = int(np.frexp(spread)[1])
        return Space(centre, 1.0 if abs(exponent) <= _HARMLESS_EXPONENT else 2.0**-exponent)

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Float rows as contiguous float32 points. One that overflows is infinitely far, and so it should be."""
        with np.errstate(over="ignore"):
            if self.scale != 1 or self.centre.any():
                rows = rows - self.centre
                rows *= self.scale
            return np.ascontiguousarray(rows, np.float32)

    def carry(self, points: np.ndarray, other: "Space") -> np.ndarray:
        """Points of this space, in `other`."""
        return other.points(points.astype(np.float64) / self.scale + self.centre)
