"""Where an operation runs, and where the links that it makes are kept."""

from dataclasses import dataclass, replace

from dask_isc.engine.runner import Engine
from dask_isc.store.checkpoints import Checkpoints
from dask_isc.store.parts import Folder


@dataclass(frozen=True)
class Site:
    """With no `folder`, links are kept in this process's memory."""

    engine: Engine
    folder: Folder | None = None
    checkpoints: Checkpoints | None = None

    def near(self, local: bool) -> "Site":
        return self if local == self.engine.local else replace(self, engine=self.engine.near(local))

    def check(self) -> None:
        if self.folder is not None:
            self.engine.check_shared(
                self.folder.url, "Keep the model, or `work_dir`, on storage that all workers share."
            )
