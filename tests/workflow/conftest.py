from tests.studies import harness  # noqa: F401
