import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.expressions import parse_expression

VALUES = {"x": 3.0, "y": 2.0, "ph.ecog": 1.0, "größe": 5.0, "tumour size": 7.0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5*x^2 + y", 6.5),
        ("-x**2", -9),
        ("y^x^y", 512),
        ("y^-1", 0.5),
        ("x - y - 1", 0),
        ("12/x/y", 2),
        ("1e-3 + .5 + 1.E1", 10.501),
        ("1 + x > y + 1", 1),
        ("(x >= 3) + (x < 3) + (x == 3) + (x != 3) + (x <= y)", 2),
        ("min(x, y, 1) + max(x, y)", 4),
        ("LOG(exp(x)) + sqrt(abs(-4)) + sin(0) + cos(0) + tanh(0)", 6),
        ("ph.ecog + größe + `tumour size`", 13),
        ("x − y\n× 2", -1),
    ],
)
def test_arithmetic(text, expected):
    assert parse_expression(text).evaluate(VALUES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("2x", "expected an operator"),
        ("0,5*x", "decimals take a point"),
        ("x = 1", "compare with =="),
        ("0 < x < 1", "cannot be chained"),
        ("min(x", "never closed"),
        ("min(x)", "two or more"),
        ("log(x, 2)", "one argument"),
        ("sqr(x)", "did you mean 'sqrt'"),
        ("__import__('os').getcwd()", "unknown function"),
        ("x[a]", "expected an operator"),
        ("x if y else 1", "expected an operator"),
        ("(" * 60 + "x" + ")" * 60, "nested more than 50"),
        ("-" * 5000 + "x", "nested more than 50"),
        ("x+" * 30_000 + "x", "50,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_syntax_is_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_expression(text)


def test_long_sum_needs_no_recursion():
    expression = pickle.loads(pickle.dumps(parse_expression(" + ".join(["x"] * 5000))))
    assert expression.evaluate(VALUES) == 15_000


def test_comparison_propagates_nan():
    result = parse_expression("max(log(x) > 0, 0)").evaluate({"x": np.array([-1, 0.5, 2])})
    np.testing.assert_array_equal(result, [np.nan, 0, 1])


def test_nested_powers_overflow_to_infinity():
    assert parse_expression("9^9^9^9").evaluate({}) == np.inf


def test_names_are_ordered_and_unknown_name_gets_suggestion():
    assert parse_expression("y*exp(x) + y").names == ("y", "x")
    with pytest.raises(InputError, match=r"did you mean 'ph\.ecog'"):
        parse_expression("ph_ecog").evaluate(VALUES)


formulas = st.recursive(
    st.sampled_from(["x", "y", "0.5", "2.0"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner).map("".join),
        st.tuples(st.sampled_from(["(", "abs(", "cos(", "-("]), inner, st.just(")")).map("".join),
        inner.map("-{}".format),
    ),
    max_leaves=8,
)


@hypothesis_settings(max_examples=200)
@given(formulas)
def test_precedence_agrees_with_python(text):
    try:
        expected = eval(text, {"cos": math.cos, **VALUES})
    except (ArithmeticError, TypeError, ValueError):
        return
    actual = parse_expression(text.replace("**", "^")).evaluate(VALUES)
    assert np.isnan(actual) or actual == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert not np.isnan(actual) or "**" in text  # only a power can leave the real numbers


@hypothesis_settings(max_examples=300)
@given(st.text("xy01.e+-*/^(),<=`' \nmin", max_size=12))
def test_arbitrary_text_evaluates_or_raises_input_error(text):
    try:
        assert parse_expression(text).evaluate(VALUES).shape == ()
    except InputError as error:
        assert "expression" in str(error) or "unknown name" in str(error)  # noqa: PT017


@pytest.mark.parametrize("text", ["t", "2*x - y/t", "(x + y)*max(1, t, y) - exp(-t)^x + (x > 1)"])
def test_constant_folding_preserves_values(text):
    reduced, folded_values = parse_expression(text).evaluate_partially("t", VALUES)
    time = {"t": np.array([0.5, 4.0])}
    assert (
        reduced.evaluate(folded_values | time).tolist()
        == parse_expression(text).evaluate(VALUES | time).tolist()
    )


def test_rounding():
    x = {"x": np.array([-2.5, -0.2, 0.5, 2.5])}
    assert parse_expression("round(x)").evaluate(x).tolist() == [-3, 0, 1, 3]
    assert parse_expression("floor(x)").evaluate(x).tolist() == [-3, -1, 0, 2]
    assert parse_expression("ceil(x)").evaluate(x).tolist() == [-2, 0, 1, 3]


def test_quoted_level_evaluates_to_its_indicator():
    values = {"stage_III": np.array([0, 1])}
    assert parse_expression('2*(stage == "III")').evaluate(values).tolist() == [0, 2]
    assert parse_expression("stage != 'III'").evaluate(values).tolist() == [1, 0]
