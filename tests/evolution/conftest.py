from tests.hazards.test_joining import release  # noqa: F401
