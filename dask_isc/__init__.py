"""Incremental spectral clustering on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dask_isc.core.status import Status
    from dask_isc.estimators.spectral import IncrementalSpectralClustering, load

__version__ = "0.1.0"
__all__ = ["IncrementalSpectralClustering", "Status", "load"]

# Imported on first use: `dask-isc --help` and Dask workers have no need of scikit-learn.
_HOMES = {
    "IncrementalSpectralClustering": "estimators.spectral",
    "Status": "core.status",
    "load": "estimators.spectral",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
