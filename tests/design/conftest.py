import pytest

from nnsurv_sim import load_study


@pytest.fixture
def load_design(tmp_path):
    def write_and_load(content):
        path = tmp_path / "study.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_study(path)

    return write_and_load


@pytest.fixture
def design_text():
    return """\
data:
  n_train: 1000
  n_test: 50
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: normal}
  constants: {beta: 0.5}
  log_hazard: x1 + beta*x2
  censoring: {distribution: exponential, proportion: 0.2}
methods:
  - true_model
  - {method: cox, penalty: 0.001}
"""
