"""Which of a cube's variables are bands or masks, and which of its dimensions are features, dates or the plane."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import xarray as xr

from dask_isc.features.preparation import listed
from dask_isc.sources.planes import plane_of, time_of
from dask_isc.sources.reading import Reading

_BAND_DIMS = ("band", "bands", "channel", "channels", "wavelength", "variable", "feature", "features")
# Sentinel-2's scene classes for no data, defects, cloud shadow, cloud and cirrus.
_SCENE_CLASSES = (0, 1, 3, 8, 9, 10)


class Dims(NamedTuple):
    """`lead` are the sample dimensions besides `time` and the `plane`. The dates are features in a `series`."""

    lead: tuple[str, ...]
    time: str | None
    plane: tuple[str, ...]
    features: tuple[str, ...]
    series: bool


def without_mask(
    variables: Sequence[xr.DataArray], reading: Reading
) -> tuple[list[xr.DataArray], list[xr.DataArray], tuple[float, ...] | None]:
    """The mask is a variable, a coordinate or a band. Also returns the values that hide a pixel, if they are known."""
    if reading.mask is None:
        return list(variables), [], None
    name, _, values = (part.strip() for part in reading.mask.partition("="))
    kept, masks = [], []
    for each in variables:
        along = [dim for dim in each.indexes if each[dim].dtype.kind in "OUT" and name in each.indexes[dim]]
        if name == each.name or name in re.split(r"[\W_]", str(each.name)):
            masks.append(each)
        elif along:
            masks.append(each.sel({along[0]: name}, drop=True).drop_attrs(deep=False))
            kept.append(each.drop_sel({along[0]: name}))
        else:
            masks += [each[name]] if name in each.coords and not masks else []
            kept.append(each.drop_vars(name, errors="ignore"))
    if not masks:
        raise ValueError(f"The mask {name!r} is not in the input, which has {listed(each.name for each in variables)}.")
    if not re.fullmatch(r"(-?\d+(\s*,\s*-?\d+)*)?", values):
        raise ValueError(
            f"A mask is a name, or a name and the values that hide a pixel, as in 'SCL=3,8,9'; not {reading.mask!r}."
        )
    scene = _SCENE_CLASSES if re.search(r"(?i)scl|scene", name) else None
    return kept, masks, tuple(map(float, values.split(","))) if values else scene


def chosen_variables(variables: list[xr.DataArray], reading: Reading) -> tuple[list[xr.DataArray], list[str]]:
    names = list(dict.fromkeys(each.name for each in variables))
    if reading.key is not None and not (reading.later and reading.key not in names):
        if reading.key not in names:
            raise ValueError(f"The input has no variable {reading.key!r}. It has {listed(names, 30)}.")
        variables = [each for each in variables if each.name == reading.key]
    labels = {
        str(label)
        for each in variables
        for dim in each.dims
        if dim not in (plane_of(each) or ())
        for label in each[dim].values
    }
    if not reading.later and (absent := [name for name in reading.exclude or () if name not in {*names, *labels}]):
        raise ValueError(f"exclude names {listed(absent)}, which is no variable or band of the input.")
    variables = [each for each in variables if each.name not in (reading.exclude or ())]
    numeric = [each for each in variables if each.dtype.kind in "biufc" and each.ndim]
    usable = [each for each in numeric if plane_of(each)] or [
        each for each in numeric if each.ndim >= min(2, max(each.ndim for each in numeric))
    ]
    if not usable:
        raise ValueError("The input holds no numeric variable to cluster.")
    unused = {each.name for each in variables} - {each.name for each in usable}
    return usable, [
        f"Left out the variables that are not on the grid: {listed(sorted(map(str, unused)))}."
    ] if unused else []


def dims_of(variables: list[xr.DataArray], finest: xr.DataArray, reading: Reading) -> Dims:
    plane = plane_of(finest) or ()
    time = next(filter(None, map(time_of, variables)), None)
    others = list(
        dict.fromkeys(str(dim) for each in variables for dim in each.dims if dim not in (plane_of(each) or ()))
    )
    # Files of one date each have it as a coordinate, and together they have it as a dimension.
    if time and time not in others and len({str(each[time].values) for each in variables if time in each.coords}) > 1:
        others.append(time)
    if reading.features:
        features = [dim for dim in reading.features if dim in others or (dim == time and reading.calendar)]
        several = len(variables) > 1
        absent = [dim for dim in reading.features if dim not in features and not (several and dim in _BAND_DIMS)]
        if absent and not reading.later:
            raise ValueError(
                f"features names {listed(absent)}, but the dimensions to choose from are {listed(others)}."
            )
    else:
        features = [dim for dim in others if dim.lower() in _BAND_DIMS]
        if not features and len({each.name for each in variables}) == 1 and len(others) > (not plane):
            if len(others) > (1 if plane else 2):
                raise ValueError(f"Name the dimensions that are features, among {listed(others)}, with features=.")
            features = others[-1:]
        features += [time] if reading.calendar and time and time not in features else []
    samples = [dim for dim in others if dim not in features]
    if not plane:
        plane = tuple([dim for dim in samples if dim != time or len(samples) <= 2][-2:])
        time = None if time in plane else time
    if not plane:
        raise ValueError(f"All dimensions of the input ({listed(others)}) are features, so it has no rows.")
    lead = tuple(sorted(dim for dim in samples if dim != time and dim not in plane))
    time = time if time in (*others, *features) else None
    return Dims(lead, time, plane, tuple(sorted(dim for dim in features if dim != time)), time in features)
