"""Incremental spectral clustering on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dask_isc.core.identity import Change
    from dask_isc.core.method import Method
    from dask_isc.core.settings import Upkeep
    from dask_isc.core.status import Status
    from dask_isc.estimators.dbscan import IncrementalDBSCAN
    from dask_isc.estimators.gate import TendencyGate, TendencyMonitor
    from dask_isc.estimators.granular import GranularSpectralClustering
    from dask_isc.estimators.measures import scores, tendency
    from dask_isc.estimators.search import search
    from dask_isc.estimators.spectral import IncrementalSpectralClustering, load
    from dask_isc.features.preparation import Preparation
    from dask_isc.store.history import prune, rollback, versions
    from dask_isc.store.versions import ConflictError, DamagedModelError
    from dask_isc.workflows.growing import ShiftError

__version__ = "0.1.0"
__all__ = [
    "Change",
    "ConflictError",
    "DamagedModelError",
    "GranularSpectralClustering",
    "IncrementalDBSCAN",
    "IncrementalSpectralClustering",
    "Method",
    "Preparation",
    "ShiftError",
    "Status",
    "TendencyGate",
    "TendencyMonitor",
    "Upkeep",
    "load",
    "prune",
    "rollback",
    "scores",
    "search",
    "tendency",
    "versions",
]

# Imported on first use: `dask-isc --help` and Dask workers have no need of scikit-learn.
_HOMES = {
    "GranularSpectralClustering": "estimators.granular",
    "IncrementalDBSCAN": "estimators.dbscan",
    "Method": "core.method",
    "TendencyGate": "estimators.gate",
    "TendencyMonitor": "estimators.gate",
    "scores": "estimators.measures",
    "tendency": "estimators.measures",
    "search": "estimators.search",
    "Change": "core.identity",
    "ConflictError": "store.versions",
    "DamagedModelError": "store.versions",
    "IncrementalSpectralClustering": "estimators.spectral",
    "Preparation": "features.preparation",
    "ShiftError": "workflows.growing",
    "Status": "core.status",
    "Upkeep": "core.settings",
    "load": "estimators.spectral",
    "prune": "store.history",
    "rollback": "store.history",
    "versions": "store.history",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "tl"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "plot", "tl", "__version__"]
