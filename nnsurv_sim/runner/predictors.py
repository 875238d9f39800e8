"""What the scorer evaluates: a fitted method or the true model, behind one interface."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from nnsurv_sim.core.data import Covariates, Ints, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.base import Method
from nnsurv_sim.methods.clusters import append_cluster_column, predicts_by_cluster
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.methods.true_model import TrueModelOptions
from nnsurv_sim.metrics.evaluation_set import EvaluationSet


class SamplePredictor(Protocol):
    """A predictor bound to the patients of one sample. A sample's `Truth` implements it."""

    @property
    def covariates(self) -> Covariates:
        """The patients' covariates, as this predictor observes them."""

    @property
    def prediction(self) -> Prediction:
        """The prediction for `covariates`."""

    def predict(self, covariates: Covariates, patient_indices: Ints, /) -> Prediction:
        """Predict for the patients at `patient_indices`, with their covariates replaced."""


@dataclass(frozen=True)
class _BoundMethod:
    method: Method
    covariates: Covariates
    is_built_in: bool = field(default=False, kw_only=True)

    @cached_property
    def prediction(self) -> Prediction:
        method, covariates = self.method, self.covariates
        prediction = method.predict(covariates)
        if self.is_built_in:
            prediction.predict_rows = lambda rows: method.predict(covariates.select_rows(rows))
        return prediction

    def predict(self, covariates: Covariates, patient_indices: Ints) -> Prediction:
        return self.method.predict(covariates)


@dataclass(frozen=True)
class _BoundClusteredMethod(_BoundMethod):
    cluster: Ints | None

    @cached_property
    def prediction(self) -> Prediction:
        return self.predict(self.covariates, np.arange(len(self.covariates)))

    def predict(self, covariates: Covariates, patient_indices: Ints) -> Prediction:
        cluster = None if self.cluster is None else self.cluster[patient_indices]
        return self.method.predict(append_cluster_column(covariates, cluster))


@dataclass(frozen=True)
class MethodPredictor:
    """A fitted method. Of a sample it receives the covariates and clusters only."""

    method: Method
    uses_clusters: bool = False
    is_built_in: bool = False

    def bind_sample(self, sample: EvaluationSet) -> SamplePredictor:
        if self.uses_clusters:
            return _BoundClusteredMethod(self.method, sample.covariates, sample.data.group)
        return _BoundMethod(self.method, sample.covariates, is_built_in=self.is_built_in)

    def get_convergence(self) -> tuple[bool, str]:
        """Return whether the fit converged, and its message."""
        return self.method.converged, self.method.message

    def get_diagnostics(self) -> Mapping[str, float | str]:
        return self.method.diagnostics

    def get_coefficients(self) -> Mapping[str, tuple[float, float]]:
        """Return each term's estimate and standard error."""
        return self.method.coefficients()

    def get_likelihood_ratio(self) -> tuple[float, float]:
        """Return the test statistic and its degrees of freedom. Only Cox regression has them."""
        statistic, degrees_of_freedom, _ = self.method.tests["likelihood_ratio"]  # type: ignore[attr-defined]
        return statistic, degrees_of_freedom


@dataclass(frozen=True)
class TruthPredictor:
    """The true model: it needs no fit, and predicts from each sample's truth."""

    use_latent: bool = False

    def bind_sample(self, sample: EvaluationSet) -> SamplePredictor:
        return sample.require_truth().conditional if self.use_latent else sample.require_truth()

    def get_convergence(self) -> tuple[bool, str]:
        return True, ""

    def get_diagnostics(self) -> Mapping[str, float | str]:
        return {}

    def get_coefficients(self) -> Mapping[str, tuple[float, float]]:
        return {}

    def get_likelihood_ratio(self) -> tuple[float, float]:
        return np.nan, np.nan


Predictor = MethodPredictor | TruthPredictor


def fit_predictor(
    spec: MethodSpec, train: SurvivalData, rng: np.random.Generator, horizon: float
) -> Predictor:
    if spec.traits.family == "truth":
        return TruthPredictor(cast(TrueModelOptions, spec.options).use_latent)
    if uses_clusters := predicts_by_cluster(spec.all_options, train):
        train = replace(train, covariates=append_cluster_column(train.covariates, train.group))
    method = fit_method(spec, train, rng, horizon)
    return MethodPredictor(method, uses_clusters, is_built_in=spec.traits.family != "external")
