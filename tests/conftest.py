import json
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(__file__).parent / "data"


def _load_reference(name):
    """Load a synthetic data set and the reference values that data/make_reference.R computes."""
    path = DATA / f"{name}.csv"
    table = pd.read_csv(path)
    return SimpleNamespace(
        path=path,
        X=table.drop(columns=["time", "event", "entry"], errors="ignore"),
        entry=table.get("entry"),
        time=table["time"].to_numpy(float),
        event=table["event"].to_numpy() == 1,
        cause=table["event"].to_numpy(),
        r=json.loads(path.with_suffix(".json").read_text()),
    )


@pytest.fixture(params=["tiny_ties", "no_ties", "heavy_ties"])
def reference(request):
    return _load_reference(request.param)


@pytest.fixture(params=["competing", "competing_ties"])
def competing_reference(request):
    return _load_reference(request.param)


@pytest.fixture(params=["truncated", "truncated_ties"])
def truncated_reference(request):
    return _load_reference(request.param)
