import pytest

from nnsurv_sim.readers.loading import read_cohorts
from nnsurv_sim.sources.splits import TableSettings
from tests.studies import harness  # noqa: F401


@pytest.fixture
def read_cohort(tmp_path):
    def write_and_read(content=None, name="table.csv", **overrides):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        defaults = {"file": tmp_path / name, "time": "time", "event": "status", "covariates": "x"}
        settings = TableSettings(**defaults | overrides)
        return read_cohorts(settings, settings.test_file)[0]

    return write_and_read
