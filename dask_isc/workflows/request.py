"""All that the user asks of a first fit."""

from dataclasses import replace
from typing import Any, NamedTuple

from dask_isc.core.settings import Settings
from dask_isc.features.preparation import Preparation
from dask_isc.sources.base import Source
from dask_isc.sources.opening import open_source
from dask_isc.sources.reading import Reading


class Request(NamedTuple):
    """The first batch of a `stream` may have too few rows for the `settings`."""

    settings: Settings
    reading: Reading = Reading()
    preparation: Preparation = Preparation()
    name: str | None = None
    stream: bool = False

    def open(self, data: Any, carry: str | None = None) -> Source:
        return open_source(data, replace(self.reading, calendar=self.preparation.calendar, carry=carry))

    @property
    def fewest_rows(self) -> int:
        return 1 if self.stream or self.settings.n_clusters == "auto" else self.settings.n_clusters
