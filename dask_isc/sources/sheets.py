"""A raster's variables, each with its place in the cube: reading a window of that takes just the chunks it touches."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, Task, TaskRef

from dask_isc.features.dates import Calendar
from dask_isc.sources.conventions import decoded


class Paste(NamedTuple):
    """How to put a part of a sheet into a window of shape (lines, columns, dates, bands).

    Each of the part's chunks goes to one of `spans` in an array of `shape`. `lines` and `columns` pick from that, to
    fill `target` of the window.
    """

    shape: tuple[int, ...]
    spans: list[tuple[tuple[slice, ...], tuple[slice, ...]]]
    lines: np.ndarray | slice
    columns: np.ndarray | slice
    target: tuple[slice, slice]
    dates: np.ndarray | None
    bands: np.ndarray
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class Sheet:
    """A NumPy or Dask array of shape (leading dimensions..., dates, lines, columns, feature dimensions...).

    `dates` and `bands` say which of the cube's it holds; with no `dates` it holds for all. `lines` and `columns` say
    for each of the cube's which of its own is there, or -1.
    """

    data: Any
    attrs: Mapping[str, Any]
    dates: np.ndarray | None
    bands: np.ndarray
    lines: np.ndarray
    columns: np.ndarray

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        return [np.cumsum([0, *sizes]) for sizes in self.data.chunks]

    def paste(self, lead: tuple[int, ...], date: int | None, lines: range, columns: range) -> Any:
        """The task's arguments for that window, of one `date` or all; None if this sheet has no part in it."""
        dates, times = self.dates, slice(0, self.data.shape[len(lead)])
        if date is not None and dates is not None:
            if not len(at := np.flatnonzero(dates == date)):
                return None
            dates, times = None, slice(int(at[0]), int(at[0]) + 1)
        if (down := _overlap(self.lines, lines)) is None or (across := _overlap(self.columns, columns)) is None:
            return None
        features = (slice(0, size) for size in self.data.shape[len(lead) + 3 :])
        index = (*(slice(at, at + 1) for at in lead), times, down[0], across[0], *features)
        shape = tuple(span.stop - span.start for span in index)
        chunks: list[Any]
        if isinstance(self.data, np.ndarray):
            chunks, spans = [self.data[index]], []
        else:
            cuts = [list(zip(*axis, strict=True)) for axis in product(*map(_cuts, self._edges, index))]
            chunks, spans = [TaskRef((self.data.name, *cut[0])) for cut in cuts], [(cut[1], cut[2]) for cut in cuts]
        shape = (*shape[len(lead) : len(lead) + 3], len(self.bands), *shape)
        how = Paste(shape, spans, down[1], across[1], (down[2], across[2]), dates, self.bands, self.attrs)
        return Task(None, _pair, _Literal(how), List(*chunks))


@dataclass(frozen=True)
class _Literal:
    """Keeps Dask from searching a value for tasks."""

    value: Paste


def _pair(how: _Literal, chunks: list[np.ndarray]) -> tuple[Paste, list[np.ndarray]]:
    return how.value, chunks


def _overlap(own: np.ndarray, wanted: range) -> tuple[slice, np.ndarray | slice, slice] | None:
    """The span of a sheet to read for the `wanted` positions, what to pick from it, and where that goes."""
    first = max(wanted.start, 0)
    picked = own[first : wanted.stop]
    if not len(there := np.flatnonzero(picked >= 0)):
        return None
    picked, low, skipped = picked[there[0] : there[-1] + 1], int(picked[there].min()), first - wanted.start
    picks = slice(None) if (np.diff(picked) == 1).all() else picked - low
    return slice(low, int(picked.max()) + 1), picks, slice(skipped + int(there[0]), skipped + int(there[-1]) + 1)


def _cuts(edges: np.ndarray, span: slice) -> list[tuple[int, slice, slice]]:
    """Each chunk that `span` touches, the part of the chunk, and that part's place in the span."""
    cuts = []
    for at in range(int(np.searchsorted(edges, span.start, "right")) - 1, int(np.searchsorted(edges, span.stop))):
        edge, start, stop = int(edges[at]), max(int(edges[at]), span.start), min(int(edges[at + 1]), span.stop)
        cuts.append((at, slice(start - edge, stop - edge), slice(start - span.start, stop - span.start)))
    return cuts


def pasted(parts: list[tuple[Paste, list[np.ndarray]]], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A window of (lines, columns, dates, bands), NaN where no sheet has a value. Of two that do, the first counts."""
    window, written = np.full(shape, np.nan, dtype), np.zeros(shape[2:], bool)
    for how, chunks in parts:
        if len(chunks) == 1:
            part = np.asarray(chunks[0])[how.spans[0][0] if how.spans else ...]
        else:
            part = np.empty(how.shape[4:], chunks[0].dtype)
            for chunk, (own, place) in zip(chunks, how.spans, strict=True):
                part[place] = chunk[own]
        part = decoded(part, how.attrs).reshape(how.shape[:4])[:, how.lines][:, :, how.columns]
        dates = np.arange(shape[2]) if how.dates is None else how.dates
        target = (*how.target, *_runs(dates, how.bands))
        values = part.transpose(1, 2, 0, 3)
        if written[target[2:]].any():
            values = np.where(np.isnan(window[target]), values, window[target])
        window[target], written[target[2:]] = values, True
    return window


def _runs(dates: np.ndarray, bands: np.ndarray) -> tuple[Any, Any]:
    """An index of those dates and bands. Slices copy far quicker than arrays."""
    runs = [slice(each[0], each[-1] + 1) if (np.diff(each) == 1).all() else each for each in (dates, bands)]
    return tuple(runs) if any(isinstance(each, slice) for each in runs) else np.ix_(dates, bands)  # type: ignore[return-value]


@dataclass(frozen=True)
class Assembly:
    """From a window's sheets to its features. Values of the mask that are `hidden` hide a pixel on that date."""

    n_dates: int
    n_bands: int
    dtype: np.dtype
    kept_bands: np.ndarray | None
    mask: str | None
    hidden: tuple[float, ...] | None
    calendar: Calendar | None

    def __call__(self, size: tuple[int, int], parts: list[Any], mask_parts: list[Any], flat: bool) -> np.ndarray:
        window = pasted(parts, (*size, self.n_dates, self.n_bands), self.dtype)
        if self.kept_bands is not None:
            window = window.take(self.kept_bands, axis=3)
        if mask_parts:
            window[self._hides(pasted(mask_parts, (*size, self.n_dates, 1), np.dtype(np.float32))[..., 0])] = np.nan
        if self.calendar is not None:
            window = self.calendar.filled(window.reshape(-1, *window.shape[2:]))
        return window.reshape(size[0] * size[1], -1) if flat else window.reshape(*size, -1)

    def _hides(self, mask: np.ndarray) -> np.ndarray:
        if self.hidden is not None:
            return np.isin(mask, self.hidden)
        if len(odd := mask[(mask > 1) & (mask != 255)]):
            raise ValueError(
                f"The mask {self.mask!r} holds values besides 0 and 1, such as {odd[0]:g}. List those that hide a "
                f"pixel, as in mask='{self.mask}=3,8,9'."
            )
        return mask > 0
