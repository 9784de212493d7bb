from tests.support.postgres import database  # noqa: F401
