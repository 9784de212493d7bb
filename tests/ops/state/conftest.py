from tests.formats.conftest import fixtures, stored  # noqa: F401
