"""Summaries over replicates: Monte Carlo standard errors (MCSE) and 95% confidence intervals.

Replicates run along the last axis, and NaN marks a replicate that has no value. The confidence
intervals depend on the sampling scheme that produced the replicates.

For J replicates whose values have the variance s², and v the variance that comes from drawing one
test set (by the bootstrap of its patients), the squared standard error of the mean is

    independent             s²/J
    splits                  s²/J + p v + r f max(s² − (1 − p) v, 0)
    partitions              p v + (1/J + r f) max(s² − v, 0)
    test_file               v
    test_file_subsamples    s²/J + v + s² f/(1 − f)

with r = n_test/n_available, f = n_train/n_available, and p the test fraction of the cohort. In
the second, p v is the variance of testing on the whole cohort, and the max is what the training
sets add to s². At f = 1 it is Nadeau and Bengio's (1/J + r) s², or wider where stratifying the
splits has hidden some of v. Cross-validation and held-out groups test every patient equally
often, so their test sets add no noise of splitting. The last term of the last formula is the
delete-d jackknife's, for the training file being only one cohort. Differences are
treated alike.

A population that was learned from a pilot of m patients is itself uncertain. A difference there
gains the variance (n_test v + n_train max(s² − v, 0))/m, as if both sets had the pilot's size.

Where the rows that are tested come in G groups, replicates and resamples only show the variance of
those G, so 1/(G − 1) is added to the reciprocal of the degrees of freedom. A bootstrap of a test
file's groups gives only (G − 1)/G of v, so v is multiplied by the inverse.

A metric with an ideal value, such as a calibration slope, is a ratio whose values can be very
skewed. With independent replicates, its interval is the union of the t interval and Hall's (1992).
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.metrics.base import convert_to_loss
from nnsurv_sim.metrics.registry import get_value_range
from nnsurv_sim.results.plan import DataSummary, EstimatorOptions, PlannedMetric
from nnsurv_sim.results.records import Status

CONFIDENCE_LEVEL = 0.95


class MeanEstimate(NamedTuple):
    mean: Floats
    sd: Floats
    mcse: Floats
    n: Ints


@np.errstate(all="ignore")  # too few replicates give NaN, which is right
def estimate_mean(values: Floats) -> MeanEstimate:
    """Return the mean over the last axis with its SD, MCSE and count, ignoring NaN."""
    present = ~np.isnan(values)
    n = present.sum(axis=-1)
    mean = np.where(present, values, 0.0).sum(axis=-1) / n
    squares = np.where(present, (values - mean[..., None]) ** 2, 0.0).sum(axis=-1)
    sd = np.sqrt(squares / np.where(n > 1, n - 1, np.nan))
    return MeanEstimate(mean, sd, sd / np.sqrt(n), n)


@np.errstate(all="ignore")
def estimate_proportion(indicators: Floats | Bools, present: Bools) -> tuple[Floats, Floats]:
    """Return the mean of `indicators` where `present` is true, and its MCSE."""
    values = np.where(present, indicators, np.nan)
    proportion, _, _, n = estimate_mean(values)
    # For 0/1 indicators the variance is p (1 − p); a tie, which counts 1/2, lowers it.
    return proportion, np.sqrt(np.maximum(estimate_mean(values**2).mean - proportion**2, 0) / n)


@np.errstate(all="ignore")
def compute_coefficient_measures(
    estimates: Floats, standard_errors: Floats, truth: float | Floats
) -> dict[str, Any]:
    """Return bias, empirical SE, model SE, coverage, rejection and selection rates, with MCSEs.

    Definitions follow Morris, White and Crowther (2019). A fit needs a finite estimate and, for the
    model SE, coverage and rejection rate, a standard error. A term is selected if its estimate is
    not 0.

    If `truth` has a value per replicate, `true_value` is its mean, and bias
    and empirical SE are those of the errors.
    """
    present = np.isfinite(estimates)
    has_error = present & np.isfinite(standard_errors)
    true_value = estimate_mean(np.where(present, truth, np.nan)).mean if np.ndim(truth) else truth
    estimate = estimate_mean(np.where(present, estimates - (truth - true_value), np.nan))
    variance = estimate_mean(np.where(has_error, standard_errors**2, np.nan))
    model_se = np.sqrt(variance.mean)
    margin = ndtri((1 + CONFIDENCE_LEVEL) / 2) * standard_errors
    measures = {
        "bias": (estimate.mean - true_value, estimate.mcse),
        "empirical_se": (estimate.sd, estimate.sd / np.sqrt(2 * (estimate.n - 1))),
        "model_se": (model_se, variance.mcse / (2 * model_se)),
        "coverage": estimate_proportion(np.abs(estimates - truth) <= margin, has_error),
        "rejection_rate": estimate_proportion(np.abs(estimates) > margin, has_error),
        "selection_rate": estimate_proportion(estimates != 0, present),
    }
    row: dict[str, Any] = {"true_value": float(true_value), "n": int(estimate.n)}
    for name, (value, mcse) in measures.items():
        row |= {name: float(value), f"{name}_mcse": float(mcse)}
    return row


MAX_FAILURE_FRACTION = 0.1
"""Above this fraction of failed or non-converged fits a method is unreliable: it gets no verdict.
"""
SKEWNESS_INFLATION = 10
"""The sample skewness of J replicates is multiplied by 1 + this value / J."""
DISTANCE_NOISE_FACTOR = 4
"""Test-set noise adds about this multiple of v to a squared distance, so it is subtracted from the
squared lower limit. The norm of three noisy coefficients, as in the ICI's smoother, has a mean
square of about four times its bootstrap variance.
"""
TRUTH_METRIC_VARIANCE_FACTOR = 4
"""A metric that needs the truth has no bootstrap. An effect that a pilot estimates at z standard
errors changes it by about z of its own, but the Brier score by z/2, so this matches the two."""


class Interval(NamedTuple):
    """Estimates with their 95% confidence limits, which are NaN if there are too few replicates."""

    estimate: Floats
    low: Floats
    high: Floats

    def select(self, *index: Any) -> "Interval":
        return Interval(*(values[index] for values in self))

    def clip(self, minimum: float, maximum: float) -> "Interval":
        return self._replace(low=np.maximum(self.low, minimum), high=np.minimum(self.high, maximum))


@dataclass(frozen=True)
class Scores:
    """One metric's values for every fit of a study, and the estimators that summarise them."""

    metric: PlannedMetric
    values: Floats
    """Shape (scenario, method, replicate); NaN where a fit has no value."""
    resamples: Floats | None
    """Bootstrap values on the first replicates' test sets: (scenario, method, replicate, resample).
    """
    status: np.ndarray
    data_summaries: list[DataSummary]
    options: EstimatorOptions = field(default_factory=EstimatorOptions)
    is_partly_separated: Bools | bool = False
    """Whether a fit did not converge only because a few coefficients are infinite."""

    @property
    def is_reliable(self) -> Bools:
        """By (scenario, method): whether at most MAX_FAILURE_FRACTION of fits were unsuccessful.

        A partly separated fit is successful here, as its predictions converge.
        """
        unsuccessful_count = ((self.status > Status.OK) > self.is_partly_separated).sum(axis=-1)
        return unsuccessful_count <= MAX_FAILURE_FRACTION * (self.status != Status.MISSING).sum(
            axis=-1
        )

    def estimate_means(self) -> tuple[Interval, Floats]:
        """Return the means with confidence intervals, and their standard errors."""
        (mean, low, high), se = self._estimate_interval(self.values, self.resamples)
        is_real = self._map_scenarios(lambda summary: summary.sampling != "independent")
        if self.resamples is None:  # stratified splits alone hide part of a mean's error
            low, high, se = (np.where(is_real, np.nan, x) for x in (low, high, se))
        if self.metric.aspect == "discrimination":
            low, high = (
                np.where(is_real, _transform_limit_to_logit(mean, x), x) for x in (low, high)
            )
        if self.metric.is_a_distance:
            v, _ = _estimate_test_variance(
                self.resamples, self._map_scenarios(lambda f: f.sampling == "splits")
            )
            noise = np.where(is_real, DISTANCE_NOISE_FACTOR * v, 0)
            low = np.sqrt(np.maximum(np.maximum(low, 0) ** 2 - noise, 0))
        return Interval(mean, low, high).clip(*get_value_range(self.metric.name)), se

    def estimate_differences(self, reference: Ints | int) -> tuple[Interval, Floats]:
        """Return each method minus `reference`, paired by replicate, and the standard errors.

        `reference` is one method index, or one per scenario.
        """
        return self._estimate_paired(self.values, self.resamples, reference)

    def estimate_gains(self, reference: Ints | int, comparison_count: int = 1) -> Interval:
        """Return paired differences that are oriented so that positive is better.

        For a metric with an ideal value, they are differences of the distances from that value.
        The intervals hold simultaneously for `comparison_count` comparisons (Bonferroni).
        """
        return self._estimate_paired(
            self._orient_values(self.values),
            self._orient_values(self.resamples),
            reference,
            comparison_count,
        )[0]

    def compute_oriented_means(self) -> Floats:
        """Return each method's mean, oriented so that higher is better."""
        return estimate_mean(-convert_to_loss(self.values, self.metric.best)).mean

    def compare_with(self, reference: int) -> dict[str, Any]:
        """Return the columns of comparisons.csv for the method with index `reference`."""
        (difference, low, high), se = self.estimate_differences(reference)
        paired, gain = (
            estimate_mean(self._subtract_reference(self.values, reference)),
            self.estimate_gains(reference),
        )
        replicate_gains = self._subtract_reference(self._orient_values(self.values), reference)
        win_share, win_share_mcse = estimate_proportion(
            (np.sign(replicate_gains) + 1) / 2, ~np.isnan(replicate_gains)
        )
        if not self.options.adjust_win_share_for_ties:
            win_share_mcse = np.sqrt(win_share * (1 - win_share) / paired.n)
        is_reliable = self.is_reliable & self.is_reliable[:, [reference]]
        pair_status = np.maximum(self.status, self.status[:, [reference]])
        return {
            "difference": difference,
            "mcse": paired.mcse,
            "ci_low": low,
            "ci_high": high,
            "win_share": win_share,
            "n_pairs": paired.n,
            "win_share_mcse": win_share_mcse,
            "se": se,
            "better": np.select(
                [is_reliable & (gain.low > 0), is_reliable & (gain.high < 0)],
                ["method", "reference"],
                "unclear",
            ),
            "n_not_converged": (pair_status == Status.NOT_CONVERGED).sum(axis=-1),
            "n_failed": (pair_status == Status.FAILED).sum(axis=-1),
        }

    def _estimate_paired(
        self,
        values: Floats,
        resamples: Floats | None,
        reference: Ints | int,
        comparison_count: int = 1,
    ) -> tuple[Interval, Floats]:
        values, resamples = (self._subtract_reference(x, reference) for x in (values, resamples))
        interval, se = self._estimate_interval(values, resamples, comparison_count)
        if any("pilot_size" in summary.notes for summary in self.data_summaries):
            pilot_se = self._estimate_pilot_error(values, resamples)
            margin = ndtri(1 - (1 - CONFIDENCE_LEVEL) / (2 * comparison_count)) * pilot_se
            mean, se = interval.estimate, np.hypot(se, pilot_se)
            below, above = (np.hypot(limit - mean, margin) for limit in interval[1:])
            interval = Interval(mean, mean - below, mean + above)
        minimum, maximum = get_value_range(self.metric.name)
        range_width = maximum - minimum if self.options.clip_differences else np.inf
        return interval.clip(-range_width, range_width), se

    def _estimate_pilot_error(self, differences: Floats, resamples: Floats | None) -> Floats:
        """Return the standard error that a pilot adds to each mean difference; 0 without one."""
        v, _ = _estimate_test_variance(resamples, np.array(True))
        sample_variance = estimate_mean(differences).sd ** 2
        n_train = self._map_scenarios(lambda summary: summary.n_train)
        n_test = self._map_scenarios(lambda summary: summary.n_test)
        n_pilot = self._map_scenarios(lambda summary: summary.notes.get("pilot_size", np.inf))
        variance = np.where(
            np.isnan(v) | (resamples is None),
            TRUTH_METRIC_VARIANCE_FACTOR * n_train * sample_variance,
            n_test * v + n_train * np.maximum(sample_variance - v, 0),
        )
        return np.sqrt(variance / n_pilot)

    def _orient_values(self, values: Any) -> Any:
        return None if values is None else -convert_to_loss(values, self.metric.best)

    @staticmethod
    def _subtract_reference(values: Any, reference: Ints | int) -> Any:
        return (
            None if values is None else values - values[np.arange(len(values)), reference][:, None]
        )

    def _map_scenarios(self, getter: Any) -> np.ndarray:
        return np.array([[getter(summary)] for summary in self.data_summaries])

    def _estimate_interval(
        self, values: Floats, resamples: Floats | None, comparison_count: int = 1
    ) -> tuple[Interval, Floats]:
        sampling = self._map_scenarios(lambda summary: summary.sampling)
        quantile = 1 - (1 - CONFIDENCE_LEVEL) / (2 * comparison_count)
        test_variance = _estimate_test_variance(resamples, sampling == "splits")
        interval, se = self.estimate_t_interval(values, *test_variance, quantile)
        if self.options.adjust_for_skewness and not isinstance(self.metric.best, str):
            widened = _widen_for_skewness(interval, values)
            interval = Interval(*np.where(sampling == "independent", widened, interval))
        return interval, se

    @np.errstate(all="ignore")
    def estimate_t_interval(
        self, values: Floats, v: Floats, v_df: Any, quantile: float = (1 + CONFIDENCE_LEVEL) / 2
    ) -> tuple[Interval, Floats]:
        """Return the means of `values` (scenario, any axis, replicate) and their standard errors.

        `v` is the variance from drawing one test set, with `v_df` degrees of freedom.
        """
        mean, sd, _, n = estimate_mean(values)
        sampling = self._map_scenarios(lambda summary: summary.sampling)
        r = self._map_scenarios(lambda summary: summary.n_test / (summary.n_available or np.inf))
        f = self._map_scenarios(lambda summary: summary.n_train / (summary.n_available or np.inf))
        p = r / (1 + r)
        is_adjusted = self.options.adjust_for_group_count
        groups = self._map_scenarios(_count_test_groups) if is_adjusted else np.inf
        v = v / np.where(sampling == "splits", 1, 1 - 1 / groups)

        # The parts that are estimated from the replicates, and from the resamples.
        sample_variance, is_split, is_single_fit = (
            sd**2,
            sampling == "splits",
            sampling == "test_file",
        )
        training_variance = np.maximum(sample_variance - (1 - p) * v, 0)
        replicate_part = sample_variance / n + np.where(is_split, r * f * training_variance, 0)
        is_partition = self._map_scenarios(lambda summary: bool(summary.fold_count))
        replicate_part = np.where(
            is_partition, (1 / n + r * f) * np.maximum(sample_variance - v, 0), replicate_part
        )
        p = np.where(is_partition, np.maximum(p, 1 / n), p)  # some folds may have no value
        replicate_part += np.where(
            sampling == "test_file_subsamples", sample_variance * f / (1 - f), 0
        )
        replicate_part = np.where(is_single_fit, 0, replicate_part)
        bootstrap_part = np.select([is_split, sampling == "independent"], [p * v, 0], v)
        variance = np.where(
            self._map_scenarios(lambda summary: bool(summary.withheld)),
            np.nan,
            replicate_part + bootstrap_part,
        )
        # Satterthwaite's degrees of freedom
        df = variance**2 / (replicate_part**2 / np.maximum(n - 1, 1) + bootstrap_part**2 / v_df)
        df, se = df / (1 + df / (groups - 1)), np.sqrt(variance)
        margin = np.where(se == 0, 0, stdtrit(df, quantile) * se)
        return Interval(mean, mean - margin, mean + margin), se


@np.errstate(all="ignore")
def _widen_for_skewness(interval: Interval, values: Floats) -> Interval:
    """Return the union of the t `interval` of the mean of `values` and Hall's interval.

    Hall's limits are mean − s g⁻¹(±t/√J), for g(x) = x + γx²/3 + γ²x³/27 + γ/(6J) and skewness γ.
    A small sample understates γ, most of all when it lacks the tail, so γ is inflated.
    """
    mean, sd, _, n = estimate_mean(values)
    margin = (interval.high - mean) / sd
    skewness = estimate_mean((values - mean[..., None]) ** 3).mean / sd**3
    # Beyond this bound, a greater skewness would shorten the interval.
    skewness = (skewness * (1 + SKEWNESS_INFLATION / n)).clip(-1 / margin, 1 / margin)
    low, high = (
        mean - 3 * sd / skewness * (np.cbrt(1 + skewness * (x - skewness / (6 * n))) - 1)
        for x in (margin, -margin)
    )
    is_skewed = np.abs(skewness) > 1e-6
    return Interval(
        mean,
        np.where(is_skewed, np.minimum(low, interval.low), interval.low),
        np.where(is_skewed, np.maximum(high, interval.high), interval.high),
    )


@np.errstate(all="ignore")
def _transform_limit_to_logit(estimate: Floats, limit: Floats) -> Floats:
    """Return `limit` as if it had been computed on the logit scale (delta method).

    With few events, a test set that overestimates discrimination also underestimates its standard
    error, so a symmetric interval lies too high.
    """
    derivative = estimate * (1 - estimate)
    return np.where(derivative > 0, expit(logit(estimate) + (limit - estimate) / derivative), limit)


def _count_test_groups(summary: DataSummary) -> float:
    """Return the number of groups in the table that test sets come from; infinity if ungrouped."""
    tables = summary.notes.get("tables") if summary.sampling != "independent" else None
    return tables[-1].get("groups", np.inf) if tables else np.inf


def _estimate_test_variance(resamples: Floats | None, is_split: Bools) -> tuple[Any, Any]:
    """Return v and its degrees of freedom. For a fixed test file, v is that of the replicates'
    mean.
    """
    if resamples is None:
        return 0.0, 1.0
    within, shared = (
        estimate_mean(resamples),
        estimate_mean(estimate_mean(resamples.swapaxes(-1, -2)).mean),
    )
    variance = np.where(is_split, estimate_mean(within.sd**2).mean, shared.sd**2)
    df = np.where(is_split, np.maximum(within.n - 1, 0).sum(axis=-1), shared.n - 1)
    return variance, np.maximum(df, 1)
