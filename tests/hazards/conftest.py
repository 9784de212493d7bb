import pytest

from tests.hazards.job import Job


@pytest.fixture
def job(site):
    return Job(site)
