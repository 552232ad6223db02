"""Where a command's results go. Each place is checked before any work is done."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_isc.sources.grids import Grid
from dask_isc.sources.locations import absolute, can_see
from dask_isc.sources.opening import expanded
from dask_isc.sources.results import check_ending, check_output
from dask_isc.store.model import Model
from dask_isc.workflows import writing
from dask_isc.workflows.labelling import Pending
from dask_isc.workflows.layouts import Layout


@dataclass(frozen=True)
class Destination:
    """The file or store `out`, and the column `obs` of the `inputs` themselves."""

    out: str | None
    overwrite: bool = False
    append: bool = False
    obs: str | None = None
    inputs: Sequence[str] = ()

    def check(self, grid: Grid | None, *others: str, transposed: bool = False) -> None:
        """The results must replace neither the inputs nor those `others`."""
        if self.append and (self.out is None or self.overwrite):
            raise ValueError("--append needs --out, and does not go with --overwrite.")
        if self.out is not None:
            url = absolute(self.out)
            check_output(url, self.overwrite or self.append, [*expanded(self.inputs), *map(absolute, others)])
            check_ending(url, grid)
            if self.append:
                writing.check_appendable(url, grid)
        if self.obs is not None:
            from dask_isc.sources.annotations import check_annotation

            if transposed:
                raise ValueError("--obs labels cells, and these rows are genes. Write them to a file of their own.")
            for url in expanded(self.inputs):
                check_annotation(url, self.obs, self.overwrite)

    def unfinished(self, grid: Grid | None) -> "Destination":
        """What a job that is run again has left to write."""
        if self.overwrite:
            return self
        url = self.out and absolute(self.out)
        done = url and (writing.is_appended(url, grid) if self.append else can_see(url))
        left = replace(self, out=None, append=False) if done else self
        if self.obs is None:
            return left
        from dask_isc.sources.annotations import has_column

        written = all(has_column(url, self.obs) for url in expanded(self.inputs))
        return replace(left, obs=None) if written else left

    def write(self, pending: Pending, layout: Layout, model: Model) -> None:
        if self.out is not None:
            write = writing.append_results if self.append else writing.write_results
            write(pending, absolute(self.out), layout, model.clusters.names, model.clusters.ids)
        if self.obs is not None:
            from dask_isc.sources.annotations import annotate_all

            labels = np.concatenate([records["label"] for records in pending.engine.stream(pending.job)])
            annotate_all(expanded(self.inputs), self.obs, labels, model.clusters.names)
