import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from tests.helpers import LOOPBACK_CLUSTER

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def client():
    """Two real worker processes. They are used only by tests that ask for them."""
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **LOOPBACK_CLUSTER) as client:
        yield client


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch):
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
