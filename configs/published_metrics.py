"""The metrics of lasso_dai_breheny.yaml and truncation_mcgough.yaml."""

import numpy as np

from nnsurv_sim.metrics import harrell_c


def kullback_leibler(time, survival, horizon):
    """The mean log loss of survival to the horizon, in an uncensored test set."""
    predicted = survival([horizon])[:, 0]
    return -np.log(np.where(time > horizon, predicted, 1 - predicted)).mean()


def true_positives(model):
    """The number of covariates with an effect that the lasso selected."""
    selected = np.compress(model.coef != 0, model.terms)
    return sum(term.startswith("signal") for term in selected)


def c_ignoring_entry(time, entry, event, risk):
    """Harrell's C as if every patient had been at risk from time 0. `time` runs from entry."""
    return harrell_c(entry + time, event, risk)
