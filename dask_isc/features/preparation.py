"""What the user asked to have done to the rows before they are clustered."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from dask_isc.core.limits import MOST_FEATURES
from dask_isc.core.settings import whole

CHOICES: dict[str, tuple[Any, ...]] = {
    "counts": ("auto", True, False),
    "impute": (None, "mean", "median", "frequent", "neighbours", "iterative"),
    "outliers": (None, "zscore", "iqr", "forest", "density"),
    "duplicates": ("keep", "once"),
    "scale": ("auto", None, "zscore", "minmax", "max"),
    "reduce": ("auto", None, "pca", "random"),
    "texture": (False, True),
}


@dataclass(frozen=True)
class Preparation:
    """How raw rows become features. It is learned at the first fit, and then frozen.

    Parameters
    ----------
    counts : "auto" or bool
        Treat the rows as raw counts: normalise, take logs, keep `n_genes` variable genes and standardise them.
    arcsinh : float, optional
        The cofactor c of arcsinh(x / c), for cytometry.
    impute : {"mean", "median", "frequent", "neighbours", "iterative"}, optional
        Without it, a row with a missing value gets the label -1.
    outliers : {"zscore", "iqr", "forest", "density"}, optional
        Rows that this finds get the label -1.
    duplicates : {"keep", "once"}
        Whether the copies of a row within one batch count each, or once. All are labelled.
    scale : {"auto", "zscore", "minmax", "max"} or None
        "auto" is "zscore" for mixed tables and for variables in different units, and None otherwise.
    select : int or scikit-learn selector, optional
        Keep this many columns of the highest variance, or those that the selector does.
    reduce : {"auto", "pca", "random"} or None
        "auto" reduces rows of more than 128 features.
    n_components : int, optional
        By default 50; 30 for counts, and 128 for a random projection.
    categorical_weight : float
        What a table's categorical columns count for, against as many numeric ones.
    calendar : "month" or int, optional
        Composite a cube's dates by month, or by periods of this many days of the year.
    spatial : int, optional
        Average each pixel with those like it in a window this wide. 9 is a good width.
    texture : bool
        Add how much that window varies, as one more feature.
    """

    counts: Literal["auto"] | bool = "auto"
    n_genes: int = 2000
    arcsinh: float | None = None
    impute: str | None = None
    outliers: str | None = None
    duplicates: str = "keep"
    scale: str | None = "auto"
    select: Any = None
    reduce: str | None = "auto"
    n_components: int | None = None
    categorical_weight: float = 1.0
    calendar: Literal["month"] | int | None = None
    spatial: int | None = None
    texture: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}.")
        for name in ("arcsinh", "categorical_weight"):
            value = getattr(self, name)
            if isinstance(value, Real) and 0 < float(value) < float("inf"):
                object.__setattr__(self, name, float(value))
            elif (name, value) != ("arcsinh", None):
                raise ValueError(f"{name} must be a number above zero, not {value!r}.")
        self._count("n_genes", 2, MOST_FEATURES)
        self._count("n_components", 1, 4096)
        self._count("spatial", 3, 31)
        if self.calendar != "month":
            self._count("calendar", 1, 183, ' or "month"')
        if not hasattr(self.select, "get_support"):
            self._count("select", 1, MOST_FEATURES, " or a scikit-learn selector")
        if self.spatial is not None and self.spatial % 2 == 0:
            raise ValueError(f"spatial is the width of a window around a pixel, so it must be odd, not {self.spatial}.")
        if self.texture and self.spatial is None:
            raise ValueError("texture is measured in the spatial window. Give that too, as in spatial=9.")
        if self.reduce is None and self.n_components is not None:
            raise ValueError("n_components has no use with reduce=None.")
        if self.counts is True and self.arcsinh is not None:
            raise ValueError("Choose counts or arcsinh, not both.")

    def _count(self, name: str, least: int, most: int, otherwise: str = "") -> None:
        if getattr(self, name) is not None or name == "n_genes":
            object.__setattr__(self, name, whole(name, getattr(self, name), least, most, otherwise))


@dataclass(frozen=True)
class Nature:
    """What an input says of its own rows.

    `features` are the columns' names, of which `words` hold text. A sparse input has `stored_values` a row.
    The rows of a `series` are pixels, with dates among their features. `notes` tell how it was read.
    """

    kind: Literal["matrix", "cells", "table", "raster"] = "matrix"
    features: tuple[str, ...] | None = None
    words: tuple[str, ...] = ()
    stored_values: float | None = None
    mixed_units: bool = False
    series: bool = False
    notes: tuple[str, ...] = ()


def listed(names: Any, most: int = 8) -> str:
    """The first few of `names`, for a message."""
    names = list(names)
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
