import re
from typing import Any, Literal

import pytest

from nnsurv_sim import make_method
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.settings import (
    Count,
    PlainScalar,
    Positive,
    Proportion,
    Settings,
    validate_settings,
)


class Example(Settings):
    penalty: Positive | Literal["auto"] = "auto"
    hidden: tuple[Count, ...] | Literal["auto"] = "auto"
    ties: Literal["efron", "breslow"] = "efron"
    size: int = 1
    fraction: Proportion = 0.5
    skip: bool = False
    label: str = ""
    options: dict[str, Any] | None = None


@pytest.mark.parametrize(
    ("key", "raw_value", "expected"),
    [
        ("penalty", "1e-3", 0.001),
        ("penalty", "AUTO", "auto"),
        ("hidden", ["8", "4.0"], (8, 4)),
        ("hidden", "4", (4,)),
        ("hidden", [], ()),
        ("ties", "Breslow", "breslow"),
        ("size", "1.0e3", 1000),
        ("size", "010", 10),
        ("size", "12345678901234567891", 12345678901234567891),
        ("fraction", "7 %", 0.07),
        ("skip", "Yes", True),
        ("label", PlainScalar("1e3"), "1e3"),
    ],
)
def test_text_is_coerced_to_field_type(key, raw_value, expected):
    actual = getattr(validate_settings(Example, {key: raw_value}), key)
    assert (actual, type(actual)) == (expected, type(expected))


def test_untyped_options_are_inferred_unless_quoted():
    raw_value = ["1", "1.0", "1e-3", "no", "True", "None", "sqrt"]
    raw_settings = {"plain": [PlainScalar(text) for text in raw_value], "quoted": "1"}
    options = validate_settings(Example, {"options": raw_settings}).options
    assert repr(options) == repr(
        {"plain": [1, 1.0, 0.001, False, True, None, "sqrt"], "quoted": "1"}
    )


@pytest.mark.parametrize(
    ("raw_settings", "message"),
    [
        ({"penalty": "big"}, "penalty: should be a number or 'auto', not 'big'"),
        ({"penalty": "nan"}, "penalty: should be a finite number"),
        ({"hidden": [4, 0]}, "hidden: should be greater than or equal to 1, not '0'"),
        ({"size": "1.5"}, "size: should be a whole number, not '1.5'"),
        ({"size": "1.000"}, "could be 1 or 1000"),
        ({"size": None}, "size: should be a whole number, not empty"),
        ({"fraction": "20"}, "write 0.2 or 20%"),
        ({"tie": "efron"}, "did you mean 'ties'?"),
    ],
)
def test_validation_error_is_one_sentence_with_key(raw_settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        validate_settings(Example, raw_settings)


def test_make_method_gives_the_same_messages():
    with pytest.raises(InputError, match="cox: ties: should be 'efron' or 'breslow', not 'exact'"):
        make_method("cox", ties="exact")
