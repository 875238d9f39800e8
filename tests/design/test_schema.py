import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from nnsurv_sim.design.schema import build_design_schema
from tests.design.test_examples import EXAMPLES

ROOT = Path(__file__).parents[2]
DESIGNS = sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("benchmarks/**/*.yaml")])


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(build_design_schema()))
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_every_reference_resolves(validator):
    referenced = set(re.findall(r"#/definitions/([^\"]+)", json.dumps(validator.schema)))
    assert "Baseline" in referenced
    assert referenced <= validator.schema["definitions"].keys()


def test_bundled_designs_and_manual_examples_are_valid(validator, design_text):
    for text in (*(path.read_text("utf-8") for path in DESIGNS), *EXAMPLES):
        validator.validate(yaml.safe_load(design_text) | yaml.safe_load(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("methods:", "method:"),
        ("n_test", "n_tset"),
        ("1000", "many"),
        ("p: 0.5", "sd: 0.5"),
        ("bernoulli", "binomial"),
        ("proportion", "shape"),
        ("true_model", "truth"),
        ("penalty", "hidden"),
        ("data:", "metrics: [{metric: auc, thresholds: 0.2}]\ndata:"),
        ("data:", "data:\n  competing: {death: {loghazard: 1}}"),
        ("data:", "data:\n  test: {constant: {beta: 1}}"),
        ("data:", "data:\n  event_value: 1"),
    ],
)
def test_unknown_key_or_name_is_invalid(validator, design_text, old, new):
    assert not validator.is_valid(yaml.safe_load(design_text.replace(old, new, 1)))
