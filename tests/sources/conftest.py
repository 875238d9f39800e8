import pytest
import yaml

from nnsurv_sim.sources.registry import parse_data_settings
from nnsurv_sim.sources.streams import Streams
from tests.studies import harness  # noqa: F401


@pytest.fixture
def make_source(tmp_path):
    """Prepare a source from a `data` section in YAML. Paths are relative to tmp_path."""

    def prepare(text, seed=1, **overrides):
        data = parse_data_settings(yaml.safe_load(text) | overrides, {"directory": tmp_path})
        return data.prepare_source(Streams(seed, {}))

    return prepare


@pytest.fixture
def draw_sample(make_source):
    """A large simulated sample and its truth. By default, one binary covariate with no effect."""

    def draw(text, n=20_000):
        defaults = {"covariates": {"x": "bernoulli"}, "n_train": n, "n_test": 2}
        if "log_time" not in text:
            defaults["log_hazard"] = 0
        replicate = make_source(text, **(defaults | yaml.safe_load(text))).generate_replicate(1)
        return replicate.train, replicate.train_truth

    return draw
