"""Conditioning on entry in blocks of patients is exact, at a cost linear in their count."""

import numpy as np
from numpy.testing import assert_allclose

from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.metrics.entry import BLOCK_SIZE, condition_on_entry


def test_blocks_give_the_closed_form_from_few_evaluations():
    rng, evaluation_counts = np.random.default_rng(0), []
    rate, entry = rng.uniform(0.01, 0.1, 6000), rng.uniform(0, 3, 6000)

    def predict_rows(rows):
        def predict_survival(times):
            evaluation_counts.append(len(rows) * len(times))
            return np.exp(-np.outer(rate[rows], times**2))

        return Prediction(lambda: rate[rows], predict_survival)

    prediction = predict_rows(np.arange(6000))
    prediction.predict_rows = predict_rows
    survival = condition_on_entry(prediction, entry, 1).predict_survival(np.array([2.0]))
    assert_allclose(survival[:, 0], np.exp(-rate * ((entry + 2) ** 2 - entry**2)), rtol=1e-9)
    assert sum(evaluation_counts) <= 2 * 6000 * BLOCK_SIZE
