import pytest
from hypothesis import HealthCheck, settings

from fastql.sampling.table_sampler import TableSampler

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(params=["numba", "cython"])
def backend(request):
    return request.param


@pytest.fixture(params=["states", "replicates"])
def layout(request, monkeypatch):
    """Forces a meaning on the lanes, wherever the model allows both."""

    def forced(sampler, replicates, lanes):
        return request.param == "states" or sampler.table.outcomes.widest > 16

    monkeypatch.setattr(TableSampler, "lanes_are_states", forced)


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares out even the smallest job."""
    monkeypatch.setattr("fastql._util.threads.WORK_PER_THREAD", 1)
