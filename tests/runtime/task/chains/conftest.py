import pytest

from tests.support.driving import without_taps


@pytest.fixture(scope="module", autouse=True)
def _chains_as_deployed():
    """So `Driver.read` takes only topics here."""
    with without_taps():
        yield
