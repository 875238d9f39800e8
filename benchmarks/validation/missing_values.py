"""Coverage of coefficients and risks under `missing: multiple`, with a strong incomplete marker."""

from collections.abc import Iterator

import numpy as np

from benchmarks.validation.checks import Check, check_coverage
from nnsurv_sim import make_method

TRUE_COEFFICIENTS, PATIENT, TIME = np.array([-0.5, 1.0]), np.array([[1.0, 0.5]]), 0.7
MAX_BIAS = 0.03


def fit_incomplete_sample(seed: int, patient_count: int, depends_on_outcome: bool):
    """About 30% of the marker is missing, completely at random or more often after an event."""
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], patient_count)
    X[:, 0] = X[:, 0] > 0
    time = rng.exponential(np.exp(-X @ TRUE_COEFFICIENTS))
    event = time < (censoring := rng.exponential(3, patient_count))
    probability = 0.1 + 0.3 * event if depends_on_outcome else 0.3
    X[rng.random(patient_count) < probability, 1] = np.nan
    return make_method("cox", missing="multiple").fit(X, np.minimum(time, censoring), event, rng)


def run_checks(replicates: int = 600) -> Iterator[Check]:
    true_risk = -np.expm1(-TIME * np.exp(PATIENT[0] @ TRUE_COEFFICIENTS))
    for mechanism in ("MCAR", "MAR"):
        estimates, risks = [], []
        for seed in range(replicates):
            model = fit_incomplete_sample(seed, 500, mechanism == "MAR")
            estimates.append([model.coef + z * model.se for z in (0, -1.96, 1.96)])
            limits = model.predict_risk_interval(PATIENT, [TIME]).ravel()
            risks.append([model.predict_incidence(PATIENT, [TIME]).item(), *limits])
        for interval, term, truth in zip(
            np.transpose(estimates), ("treatment", "marker"), TRUE_COEFFICIENTS, strict=True
        ):
            yield check_coverage(f"{mechanism}: coefficient of {term}", tuple(interval), truth)
            bias = interval[0].mean() - truth
            yield Check(f"{mechanism}: bias of {term}", bias, -MAX_BIAS, MAX_BIAS)
        yield check_coverage(
            f"{mechanism}: a patient's risk", tuple(np.transpose(risks)), true_risk
        )
