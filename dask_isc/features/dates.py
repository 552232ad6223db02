"""Time series with gaps: interpolated on their own dates, or first composited onto a fixed calendar."""

from dataclasses import dataclass

import numpy as np

from dask_isc.core.compiled import frozen, kernel

_YEAR = 365.25
_FEWEST_CLEAR_SHARE = 0.1


@dataclass(frozen=True)
class Calendar:
    """Date i counts towards `period[i]`. The periods have `names` and `times`, and repeat after any `cycle`."""

    period: np.ndarray
    times: np.ndarray
    cycle: float
    names: tuple[str, ...]

    @staticmethod
    def of(dates: np.ndarray, kind: str | int | None) -> "Calendar":
        """With no `kind`, each distinct date is a period."""
        if kind is None:
            distinct, period = np.unique(dates, return_inverse=True)
            if dates.dtype.kind == "M":
                names = np.datetime_as_string(distinct, "auto")
                times = (distinct - distinct[0]) / np.timedelta64(1, "D")
            else:
                names, times = distinct, distinct if dates.dtype.kind in "iuf" else np.arange(len(distinct))
            return Calendar(period, times.astype(np.float64), 0.0, tuple(map(str, names)))
        if dates.dtype.kind != "M":
            raise ValueError(f"A calendar needs dates, but the time coordinate holds {dates.dtype}.")
        if isinstance(kind, str):
            months = np.arange(12.0)
            period = dates.astype("M8[M]").astype(np.int64) % 12
            return Calendar(period, months, 12.0, tuple(f"month {month + 1:.0f}" for month in months))
        days = (dates.astype("M8[D]") - dates.astype("M8[Y]")).astype(np.int64)
        starts = np.arange(0.0, _YEAR - kind / 2, kind)
        return Calendar(
            np.minimum(days // kind, len(starts) - 1), starts, _YEAR, tuple(f"day {s + 1:.0f}" for s in starts)
        )

    def filled(self, series: np.ndarray) -> np.ndarray:
        """(pixels, dates, bands) as (pixels, periods, bands). A pixel with too few clear dates stays missing."""
        fewest = min(len(self.period), max(2, int(np.ceil(_FEWEST_CLEAR_SHARE * len(self.period)))))
        return _fill(frozen(series), frozen(self.period.astype(np.int64)), frozen(self.times), self.cycle, fewest)


@kernel
def _fill(series: np.ndarray, period: np.ndarray, times: np.ndarray, cycle: float, fewest: int) -> np.ndarray:
    n_periods = len(times)
    out = np.empty((series.shape[0], n_periods, series.shape[2]), series.dtype)
    sums, counts, known = np.empty(n_periods), np.empty(n_periods, np.int64), np.empty(n_periods, np.int64)
    for pixel in range(series.shape[0]):
        for band in range(series.shape[2]):
            sums[:], counts[:] = 0, 0
            for date in range(len(period)):
                if not np.isnan(series[pixel, date, band]):
                    sums[period[date]] += series[pixel, date, band]
                    counts[period[date]] += 1
            n_known = 0
            for at in range(n_periods):
                if counts[at]:
                    sums[at] /= counts[at]
                    known[n_known] = at
                    n_known += 1
            if counts.sum() < fewest:
                out[pixel, :, band] = np.nan
                continue
            passed = 0
            for at in range(n_periods):
                passed += counts[at] > 0
                before, after = known[(passed - 1) % n_known], known[passed % n_known]
                since, until = times[at] - times[before], times[after] - times[at]
                if counts[at]:
                    share = 0.0
                elif cycle:
                    share = since % cycle / (since % cycle + until % cycle)
                else:  # before the first clear date and after the last, the value is held
                    share = 1.0 if passed == 0 else 0.0 if passed == n_known else since / (since + until)
                out[pixel, at, band] = sums[before] * (1 - share) + sums[after] * share if share else sums[before]
    return out
