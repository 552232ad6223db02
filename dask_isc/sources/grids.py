"""The grid that a raster's rows lie on.

Rows are numbered plane by plane. A plane is cut into stripes of 1,024 columns, and each is numbered line by line. So a
run of rows is a compact window, which takes few of the input's chunks however wide the plane is.
"""

import hashlib
import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

STRIPE = 1024
# Output tiles are this high, as GeoTIFF's own are.
_TILE_LINES = 512
_UNNAMED = ("_FillValue", "missing_value", "nodata", "scale_factor", "add_offset", "bounds")


@dataclass(frozen=True)
class Window:
    """`n_rows` rows from `start`, which fill the part `index` of the grid."""

    start: int
    index: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.index)

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Grid:
    """`dims` of `shape` are in the order of the rows: the plane is the last two. The input had them in `order`.

    `coords` is an xarray Dataset of coordinates alone. `attrs` tie a variable to its CRS, and `time` names the dates.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    order: tuple[str, ...]
    coords: Any
    attrs: dict[str, Any]
    time: str | None = None

    @property
    def axes(self) -> list[int]:
        """What to transpose by, to get from `dims` to `order`."""
        return [self.dims.index(dim) for dim in self.order]

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)

    def ties(self) -> dict[str, Any]:
        """The attributes that tie a variable in a file to this grid's coordinates."""
        others = [str(name) for name in ({} if self.coords is None else self.coords.coords) if name not in self.dims]
        return {**self.attrs, "coordinates": " ".join(others)} if others else dict(self.attrs)

    def windows(self, n_lines: int) -> Iterator[Window]:
        """All rows in order, in windows of up to `n_lines` lines."""
        lead, (height, width) = self.shape[:-2], (*self.shape, 1)[-2:] if len(self.shape) == 1 else self.shape[-2:]
        start = 0
        for place in np.ndindex(lead):
            for left in range(0, width, STRIPE):
                for top in range(0, height, n_lines):
                    spans = slice(top, min(top + n_lines, height)), slice(left, min(left + STRIPE, width))
                    window = Window(start, (*(slice(at, at + 1) for at in place), *spans)[: len(self.shape)])
                    start += window.n_rows
                    yield window

    def tiles(self) -> list[Window]:
        """The windows in which results are written."""
        return list(self.windows(_TILE_LINES if len(self.shape) > 1 else _TILE_LINES * STRIPE))

    def positions(self, start: int, stop: int) -> tuple[np.ndarray, ...]:
        """Where those rows lie along each of `dims`."""
        numbers = np.arange(start, stop)
        if len(self.shape) == 1:
            return (numbers,)
        height, width = self.shape[-2:]
        plane, within = np.divmod(numbers, height * width)
        left = within // (height * STRIPE) * STRIPE
        line, column = np.divmod(within - left * height, np.minimum(STRIPE, width - left))
        return *(np.unravel_index(plane, self.shape[:-2]) if len(self.shape) > 2 else ()), line, left + column

    def flattened(self, values: Any) -> np.ndarray:
        """A DataArray on this grid, as one value for each row."""
        if dict(values.sizes) != dict(zip(self.dims, self.shape, strict=True)):
            raise ValueError(
                f"The map has the sizes {dict(values.sizes)}, and the rows lie on {self.dims} of {self.shape}."
            )
        try:
            values = values.sel(
                {dim: self.coords[dim].values for dim in self.dims if dim in self.coords and dim in values.coords}
            )
        except KeyError:
            raise ValueError("The map has other coordinates than the rows.") from None
        values = np.asarray(values.transpose(*self.dims))
        return np.concatenate([values[window.index].ravel() for window in self.tiles()])

    def as_map(self, values: Any, name: str, column: str = "column") -> Any:
        """A NumPy or Dask array with a value, or some columns, for each row, as a DataArray in the input's order."""
        import dask.array as da
        import xarray as xr

        tiles, more = self.tiles(), values.shape[1:]
        if not isinstance(values, np.ndarray):
            values = values.rechunk({0: tuple(tile.n_rows for tile in tiles)})
        pieces = np.empty([len({tile.index[axis].start for tile in tiles}) for axis in range(len(self.dims))], object)
        for tile, place in zip(
            sorted(tiles, key=lambda tile: [span.start for span in tile.index]), np.ndindex(pieces.shape), strict=True
        ):
            pieces[place] = values[tile.start : tile.start + tile.n_rows].reshape(*tile.shape, *more)
        nested = pieces.reshape(*pieces.shape, *[1] * len(more)).tolist()
        whole = np.block(nested) if isinstance(values, np.ndarray) else da.block(nested)
        array = xr.DataArray(whole, self.coords.coords, (*self.dims, *[column] * len(more)), name, dict(self.attrs))
        return array.transpose(*self.order, ...)

    def window(self, start: int, stop: int) -> "Grid | None":
        """The grid of those rows, if they are whole steps of its first dimension, as a store's new dates are."""
        if (start, stop) == (0, self.n_rows):
            return self
        step = math.prod(self.shape[1:])
        if start % step or stop % step or (len(self.shape) == 2 and self.shape[1] > STRIPE):
            return None
        coords = self.coords.isel({self.dims[0]: slice(start // step, stop // step)}, missing_dims="ignore")
        return replace(self, shape=((stop - start) // step, *self.shape[1:]), coords=coords)

    def dated(self) -> "Grid | None":
        """With its date as the first dimension, if it has one."""
        if self.time is None or self.time in self.dims:
            return self if self.time == self.dims[0] else None
        coords = self.coords.assign_coords({self.time: self.coords[self.time].expand_dims(self.time).variable})
        return replace(
            self, dims=(self.time, *self.dims), shape=(1, *self.shape), order=(self.time, *self.order), coords=coords
        )

    @staticmethod
    def joined(grids: Sequence["Grid | None"]) -> "Grid | None":
        """One grid for the rows of all these in turn, if they are dates of one place."""
        if len(grids) == 1:
            return grids[0]
        dated = [each for grid in grids if grid and (each := grid.dated())]
        if len(dated) < len(grids) or len({(grid.place, grid.dims, grid.shape[1:]) for grid in dated}) > 1:
            return None
        first, times = dated[0], np.concatenate([grid.coords[grid.dims[0]].values for grid in dated])
        coords = first.coords.drop_dims(first.dims[0]).assign_coords({first.dims[0]: times})
        return replace(first, shape=(len(times), *first.shape[1:]), coords=coords)

    @cached_property
    def place(self) -> str:
        """The same for two grids if their planes have the same pixels."""
        digest = hashlib.sha256(str(self.shape[-2:]).encode())
        for dim in self.dims[-2:]:
            digest.update(str(self.coords[dim].values.tolist() if dim in self.coords else None).encode())
        mapping = self.coords.get(self.attrs.get("grid_mapping", ""))
        digest.update(str(None if mapping is None else mapping.attrs.get("crs_wkt")).encode())
        return digest.hexdigest()[:16]

    def to_bytes(self) -> np.ndarray:
        variables = self.coords.variables
        facts = [self.dims, self.shape, self.order, self.attrs, self.time]
        described = [[name, each.dims, each.attrs] for name, each in variables.items()]
        text = json.dumps([*facts, described], default=lambda value: np.asarray(value).tolist())
        values = (each.values.astype(str) if each.dtype.kind in "OT" else each.values for each in variables.values())
        np.savez_compressed(file := io.BytesIO(), np.frombuffer(text.encode(), np.uint8), *values)
        return np.frombuffer(file.getvalue(), np.uint8)

    @staticmethod
    def from_bytes(data: np.ndarray) -> "Grid":
        import xarray as xr

        text, *values = np.load(io.BytesIO(data.tobytes())).values()
        dims, shape, order, attrs, time, described = json.loads(text.tobytes())
        coords = {name: (along, each, about) for (name, along, about), each in zip(described, values, strict=True)}
        return Grid(tuple(dims), tuple(shape), tuple(order), xr.Dataset(coords=coords), attrs, time)


def bare_coords(coords: Any) -> Any:
    """A Dataset of these coordinates in memory, without the encoding of the format that they came from."""
    import xarray as xr

    return xr.Dataset(
        coords={
            name: (each.dims, each.values, {key: value for key, value in each.attrs.items() if key not in _UNNAMED})
            for name, each in coords.items()
        }
    )
