"""The cluster as an input of predictions: in `strata` or `terms`, or as a plug-in's argument.

The runner appends it to the covariates as CLUSTER_COLUMN, so it follows each row through folds and
wrappers. Other methods see clusters only as the groups of their inner folds.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.base import Method, MethodOptions, Seed, Wrapper

CLUSTER, CLUSTER_COLUMN = "cluster", "(cluster)"
UNKNOWN_CLUSTER = -1
MAX_AVERAGED_CLUSTERS = 30

_CLUSTER_PATTERN = re.compile(rf"(?<![\w.]){CLUSTER}(?![\w.])")


@dataclass(frozen=True)
class ClusterCoding:
    levels: Ints
    """The training set's clusters, sorted."""
    has_indicators: bool
    """Whether `cluster` is dummy-coded, as a term needs. A stratum needs only one column."""

    @classmethod
    def from_options(cls, all_options: Sequence[Any], train: SurvivalData) -> Self | None:
        """Return None unless `train` has clusters and one of `all_options` names them."""
        covariates = train.covariates
        if train.group is None or CLUSTER in covariates.names or CLUSTER in covariates.factors:
            return None
        strata, terms = (
            " ".join(text for each in all_options for text in getattr(each, key, None) or ())
            for key in ("strata", "terms")
        )
        if not _CLUSTER_PATTERN.search(f"{strata} {terms}"):
            return None
        return cls(np.unique(train.group), bool(_CLUSTER_PATTERN.search(terms)))

    def add_to_data(self, data: SurvivalData) -> SurvivalData:
        assert data.group is not None
        return replace(data, covariates=self._add_columns(data.covariates, data.group))

    def _add_columns(self, covariates: Covariates, cluster: Ints) -> Covariates:
        names, columns, factors = (CLUSTER,), cluster[:, None], covariates.factors
        if self.has_indicators:
            names = tuple(f"{CLUSTER}_{level}" for level in self.levels[1:])  # type: ignore[assignment]
            columns, factors = columns == self.levels[1:], {**factors, CLUSTER: names}
        return replace(
            covariates,
            values=np.hstack([covariates.values, columns]),
            names=(*covariates.names, *names),
            factors=factors,
        )

    def predict_in_clusters(
        self, predict: Callable[[Covariates], Prediction], covariates: Covariates, cluster: Ints
    ) -> Prediction:
        """Predict for each patient's cluster; for a new one, average over the training clusters."""
        is_known = np.isin(cluster, self.levels)
        if is_known.all():
            return predict(self._add_columns(covariates, cluster))
        substitutes = self.levels[:: -(-len(self.levels) // MAX_AVERAGED_CLUSTERS)]

        @cache
        def predict_substituted(level: int) -> Prediction:
            return predict(self._add_columns(covariates, np.where(is_known, cluster, level)))

        def average(compute: Callable[[Prediction], Floats]) -> Floats:
            total: Any = sum(compute(predict_substituted(level)) for level in substitutes)
            return total / len(substitutes)

        return Prediction(
            lambda: average(lambda each: each.risk),
            lambda times: average(lambda each: each.predict_survival(times)),
            lambda times, cause: average(lambda each: each.predict_incidence(times, cause)),
        )


class ClusterWrapper(Wrapper[MethodOptions]):
    """Recodes CLUSTER_COLUMN for the clusters of one fit, which an inner fold has fewer of."""

    def __init__(self, inner: Method, coding: ClusterCoding) -> None:
        super().__init__(inner.options)
        self.inner, self._coding = inner, coding

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        covariates, cluster = split_cluster_column(train.covariates)
        self._coding = replace(self._coding, levels=np.unique(cluster))
        self.inner.fit(self._coding.add_to_data(replace(train, covariates=covariates)), seed)
        self._copy_fit_status(self.inner)

    def predict(self, covariates: Covariates) -> Prediction:
        return self._coding.predict_in_clusters(
            self.inner.predict, *split_cluster_column(covariates)
        )


def predicts_by_cluster(all_options: Sequence[MethodOptions], train: SurvivalData) -> bool:
    """Return whether a method with `all_options`, fitted to `train`, needs CLUSTER_COLUMN."""
    return train.group is not None and (
        ClusterCoding.from_options(all_options, train) is not None
        or any(options.takes_cluster_argument() for options in all_options)
    )


def append_cluster_column(covariates: Covariates, cluster: Ints | None) -> Covariates:
    """Without `cluster`, every patient counts as being in a new cluster."""
    column = np.full(len(covariates), UNKNOWN_CLUSTER) if cluster is None else cluster
    values = np.column_stack([covariates.values, column])
    return replace(covariates, values=values, names=(*covariates.names, CLUSTER_COLUMN))


def split_cluster_column(covariates: Covariates) -> tuple[Covariates, Ints]:
    """Return the other columns, and CLUSTER_COLUMN."""
    index = covariates.names.index(CLUSTER_COLUMN)
    names = covariates.names[:index] + covariates.names[index + 1 :]
    others = replace(covariates, values=np.delete(covariates.values, index, axis=1), names=names)
    return others, covariates.values[:, index].astype(np.int64)


def get_method_covariates(all_options: Sequence[Any], train: SurvivalData) -> Covariates:
    """Return the training covariates of a method: with the cluster if `all_options` name it."""
    coding = ClusterCoding.from_options(all_options, train)
    return (coding.add_to_data(train) if coding else train).covariates
