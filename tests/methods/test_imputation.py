"""Single imputation: strata, disclosure and wide data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nnsurv_sim import make_method
from nnsurv_sim.methods.wrappers.imputation import Imputer
from nnsurv_sim.validation import validate_covariates


@pytest.mark.parametrize("name", ["cox", "cox_lasso", "cox_splines"])
@pytest.mark.parametrize("missing", ["impute", "indicator", "drop"])
def test_a_missing_stratum_becomes_the_most_probable_one(name, missing):
    rng = np.random.default_rng(1)
    site = rng.integers(3, size=300)
    X = pd.DataFrame({"site": np.array(list("abc"))[site], "sex": rng.integers(1, 3, 300) * 1.0})
    X["u"], X["v"] = (site == 1) + rng.normal(0, 0.1, 300), (site == 2) + rng.normal(0, 0.1, 300)
    time, incomplete = rng.exponential(1 + site), X.copy()
    incomplete.loc[:39, "site"], incomplete.loc[30:59, "sex"] = None, np.nan
    model = make_method(name, strata=["site", "sex"], missing=missing)
    imputed = model.fit(incomplete, time, np.ones(300)).predict_survival(incomplete, [1])
    assert np.isfinite(imputed).all()
    if missing != "indicator":
        assert_array_equal(imputed[:30], model.predict_survival(X[:30], [1]))


@pytest.mark.parametrize("column_count", [3, 120])
def test_a_pickled_imputer_holds_no_extreme(column_count):
    X = np.random.default_rng(2).lognormal(size=(50, column_count))
    X[::7, 0] = np.nan
    content = pickle.dumps(Imputer(validate_covariates(X)))
    assert not any(x.tobytes() in content for x in np.r_[np.nanmin(X, 0), np.nanmax(X, 0)])


def test_wide_data_are_imputed_from_correlated_columns_without_a_square_matrix():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 6000))
    X[:, 1:3000:2] = 0.9 * X[:, :3000:2] + 0.19**0.5 * X[:, 1:3000:2]
    is_missing = rng.random(X.shape) < 0.05
    incomplete = np.where(is_missing, np.nan, X)
    tracemalloc.start()
    imputed = Imputer(validate_covariates(incomplete)).impute_values(incomplete)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 6000**2 / 2
    errors = np.square(imputed - X)
    assert errors[:, :3000][is_missing[:, :3000]].mean() < 0.26  # at best 0.95 · 0.19 + 0.05
    assert errors[:, 3000:][is_missing[:, 3000:]].mean() < 1.05  # at best 1
    assert_array_equal(imputed[~is_missing], X[~is_missing])
