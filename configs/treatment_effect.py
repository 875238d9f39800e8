"""A metric for treatment_effect.yaml: the error of each patient's predicted treatment effect."""

import numpy as np


def effect_error(X, horizon, predict_survival, true_survival):
    """The root mean squared error of S(horizon | x, treated) − S(horizon | x, untreated)."""
    treated, untreated = X.assign(treated=1), X.assign(treated=0)
    predicted, true = (
        survival(treated, [horizon]) - survival(untreated, [horizon])
        for survival in (predict_survival, true_survival)
    )
    return np.sqrt(np.mean((predicted - true) ** 2))
