from tests.studies import lab  # noqa: F401
