"""The features that the search crosses. To add a feature or a level, add an entry to FEATURES.

The first level of a feature is its default, which shrinking moves towards. Every design has the
covariates x1 and x2 and the horizon HORIZON, and its hazard is scaled to that horizon.

Traits state which assumptions a level violates. The properties use them to decide what applies:

    non_proportional    hazards given the observed covariates are not proportional
    non_aft             log time is not a function of the covariates plus an i.i.d. error
    nonlinear           the predictor is not linear in the covariates
    continuous          a covariate is continuous, so stratifying cannot saturate the model
    ties                follow-up times are rounded
    random_censoring    censoring can occur at any time before the horizon
    dependent_censoring the hazard of censoring depends on covariates
    non_positivity      some patients have no chance of being followed to the horizon
    competing           there are competing causes
    truncation          training patients enter late
    outcome_shift       the test population has another S(t | x) than the training population
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Settings = dict[str, Any]

HORIZON = 4
EVALUATION_TIMES = [1, HORIZON]
PARAMETER_RANGES = {"beta1": (0.4, 0.9), "beta2": (0.4, 1.0), "shape": (0.7, 1.8)}
"""Each design draws these uniformly. Levels refer to them as $beta1 and so on."""
SOURCE_FILE, SOURCE_ROW_COUNT = "source.csv", 1500


@dataclass(frozen=True)
class Level:
    data: str = ""
    """YAML that is merged into the design's `data`. $predictor is the sum of every `term`."""
    term: str = ""
    traits: str = ""
    """Separated by spaces."""
    excludes: str = ""
    """Traits, or `feature=level` names, with which the level cannot be combined."""
    weight: float = 1
    """Relative sampling probability within the feature."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """Values of further $names."""
    method_options: Settings = field(default_factory=dict)
    table: Settings = field(default_factory=dict)
    """Keys that a design needs in order to read these patients from a file."""
    derive_data: Callable[[Settings, Settings], Settings] | None = None
    """Maps `data`, and the table keys of SOURCE_FILE generated from it, to the `data` to run."""


def derive_pilot_data(data: Settings, table: Settings) -> Settings:
    return {"learn_from": table, "horizon": data["horizon"]}


def derive_plasmode_data(data: Settings, table: Settings) -> Settings:
    columns = ["x1", "x2"]
    return {key: value for key, value in data.items() if key != "correlation"} | {
        "covariates_from": {"file": table["file"], "columns": columns, "missing": "drop"},
        "covariates": {k: v for k, v in data["covariates"].items() if k not in columns},
    }


def declare_hazard(baseline: str, term: str = "", **arguments: Any) -> Level:
    return Level(f"log_hazard: $predictor{term}\nbaseline: {{{baseline}}}", **arguments)


def declare_log_time(error: str, **arguments: Any) -> Level:
    return Level(f"log_time: 1.1 - ($predictor)\nerror: {{distribution: {error}}}", **arguments)


def declare_censoring(keys: str, **arguments: Any) -> Level:
    return Level(f"censoring: {{distribution: {keys}}}", **arguments)


def declare_entry(keys: str) -> Level:
    return Level(
        f"entry: {{distribution: {keys}}}",
        traits="truncation",
        excludes=" ".join(f"method={name}" for name in METHODS_WITHOUT_ENTRY)
        + " censoring=events hazard=cure",
        table={"entry": "entry"},
    )


FAST_METHODS = (
    *("cox", "cox_interactions", "cox_lasso", "fine_gray", "cox_splines", "mlp_fs", "rbf_fs"),
    *("splines_laa", "mlp_laa", "rbf_laa", "splines_bj", "mlp_bj", "rbf_bj"),
)
SLOW_METHODS = ("forest", "boosting")
METHODS_WITHOUT_ENTRY = ("fine_gray", "splines_bj", "mlp_bj", "rbf_bj")
METRIC_GROUPS = {
    "brier": ["brier", "auc", "risk_error"],
    "calibration": ["observed_expected", "calibration_slope", "ici"],
    "utility": ["ipa", "net_benefit", "uno_c", "uncensored_c"],
    "integrated": ["integrated_brier", "survival_error"],
    "antolini": ["antolini_c", "cox_calibration_slope"],
}
"""The first metric of a group is the design's `judge_by`. `harrell_c` is added to every group."""

FEATURES: dict[str, dict[str, Level]] = {
    "latent": {
        "none": Level(weight=5),
        "frailty": Level(
            "covariates: {frailty: {distribution: normal, sd: 0.7, latent: true}}",
            term="frailty",
            traits="non_proportional",
        ),
        "cure_status": Level(
            "covariates: {robust: {distribution: bernoulli, p: 0.3, latent: true}}",
            term="-1.5*robust + 0.4",
            traits="non_proportional non_aft",
            weight=0.5,
        ),
        "common_cause": Level(
            "covariates:\n  common: {distribution: normal, latent: true}\n"
            "  x2: {distribution: bernoulli, p: 1/(1 + exp(-common))}"
        ),
    },
    "distribution": {
        name: Level(
            f"covariates: {{x1: {{distribution: {keys}}}, x2: {{distribution: bernoulli}}}}",
            term=f"$beta1*{x1_term} + $beta2*(x2 - 0.5)",
            traits=traits,
            weight=weight,
        )
        for name, keys, x1_term, traits, weight in [
            ("normal", "normal", "x1", "continuous", 2),
            ("uniform", "uniform, low: -2, high: 2", "x1", "continuous", 1),
            ("skewed", "lognormal, sdlog: 0.5", "(x1 - 1)", "continuous", 1),
            ("skewed_log_effect", "lognormal", "log(x1)", "continuous nonlinear", 1),
            ("gamma", "gamma, shape: 4, scale: 0.5", "(x1 - 2)", "continuous", 0.5),
            ("counts", "poisson, mean: 2", "(x1 - 2)/1.5", "continuous", 0.5),
            ("binary", "bernoulli", "(2*x1 - 1)", "", 1),
        ]
    },
    "effect": {
        "linear": Level(weight=5),
        "smooth": Level(term="0.6*exp(-x1^2)", traits="nonlinear"),
        "product": Level(term="0.5*tanh(x1)*x2", traits="nonlinear"),
        "three_way": Level(
            "covariates: {second: {distribution: normal}, third: {distribution: normal}}",
            term="0.6*tanh(x1)*sin(second + third)",
            traits="continuous nonlinear",
        ),
        "threshold": Level(term="0.6*(x1 > 0.5)", traits="nonlinear"),
    },
    "category": {
        "none": Level(weight=2),
        **{
            name: Level(
                f"covariates: {{arm: {{distribution: categorical, levels: [a, b, c], p: {p}}}}}",
                term="0.5*arm_b - 0.4*arm_c",
            )
            for name, p in [("balanced", [0.4, 0.3, 0.3]), ("unbalanced", [0.08, 0.22, 0.7])]
        },
    },
    "correlation": {
        "none": Level(weight=2),
        "copula": Level("correlation: {structure: exchangeable, rho: 0.5, covariates: [x1, x2]}"),
        "factor": Level(
            "correlation: {structure: factor, factors: 2, rho: 0.6, covariates: [x1, x2]}",
            weight=0.3,
        ),
    },
    "shared": {
        "none": Level(weight=6),
        "clusters": Level(
            "clusters: {count: 60}\n"
            "covariates: {centre: {distribution: normal, sd: 0.4, per: cluster, latent: true}}",
            term="centre",
            traits="non_proportional",
        ),
        "drawn_constants": Level(
            "constants: {drawn: {distribution: uniform, low: -0.1, high: 0.2, count: 2}}",
            term="sum(drawn)*x2",
        ),
    },
    "entry": {
        "none": Level(weight=6),
        "uniform": declare_entry("uniform, scale: 3"),
        "dependent": declare_entry("exponential, scale: 1, end_time: 3, log_hazard: -x2"),
    },
    # `events` censoring at $final_survival stops follow-up after the horizon.
    "event_rate": {
        "medium": Level(
            parameters={"final_survival": 0.08, "typical_risk": 0.45}, term="-0.5", weight=2
        ),
        "high": Level(parameters={"final_survival": 0.02, "typical_risk": 0.65}, term="0.2"),
        "low": Level(parameters={"final_survival": 0.15, "typical_risk": 0.13}, term="-2"),
    },
    "hazard": {
        "exponential": declare_hazard("distribution: exponential, scale: 4", weight=3),
        "weibull": declare_hazard("distribution: weibull, shape: $shape, scale: 4", weight=3),
        "gompertz": declare_hazard(
            "distribution: gompertz, shape: 0.3, scale: 8", traits="non_aft"
        ),
        "piecewise": declare_hazard(
            "distribution: piecewise, cuts: [1, 3], hazards: [0.4, 0.1, 0.4]", traits="non_aft"
        ),
        "cure": declare_hazard(
            "distribution: piecewise, cuts: [3], hazards: [0.3, 0]",
            traits="non_aft",
            excludes="censoring=none censoring=events censoring=proportion",
        ),
        "crossing": declare_hazard(
            "distribution: weibull, shape: 0.7 + x2, scale: 4", traits="non_proportional non_aft"
        ),
        "time_varying": declare_hazard(
            "distribution: exponential, scale: 4",
            " - x2*(t > 2)",
            traits="non_proportional non_aft",
            weight=0.3,
        ),
        "log_normal": declare_log_time("normal", traits="non_proportional"),
        "log_logistic": declare_log_time("logistic, scale: 0.7", traits="non_proportional"),
        "gumbel": declare_log_time("gumbel"),
    },
    "ties": {
        "none": Level(weight=2),
        "coarse": Level("round_times: 1", traits="ties", weight=1.5),
        "fine": Level("round_times: 0.25", traits="ties", weight=0.5),
    },
    "competing": {
        "none": Level(weight=3),
        "one": Level(
            "competing: {death: {log_hazard: 0.6*x2 - 1.7}}", traits="competing", weight=1.5
        ),
        "two": Level(
            "competing:\n  death: {log_hazard: 0.3*x1 - 2.8}\n"
            "  transplant: {log_time: 2.2 - 0.4*x2, error: {distribution: gumbel, scale: 0.7}}",
            traits="competing",
            weight=0.5,
        ),
    },
    "censoring": {
        "fixed": declare_censoring("fixed, end_time: 6", traits="no_censoring_hazard", weight=3),
        "none": Level(traits="no_censoring_hazard"),
        "events": declare_censoring(
            "events, proportion: $final_survival", traits="no_censoring_hazard"
        ),
        "exponential": declare_censoring("exponential, scale: 8", traits="random_censoring"),
        "uniform": declare_censoring("uniform, scale: 10", traits="random_censoring"),
        "weibull": declare_censoring(
            "weibull, shape: 2, scale: 7, end_time: 6", traits="random_censoring"
        ),
        "proportion": declare_censoring("exponential, proportion: 0.2", traits="random_censoring"),
        # At this shape the censoring time is within a few percent of 8 - 7*entry_year.
        "staggered_entry": Level(
            "covariates: {entry_year: {distribution: uniform}}\n"
            "censoring:\n  {distribution: weibull, shape: 30, scale: 1,"
            " log_hazard: -30*log(8 - 7*entry_year)}",
            term="1.5*(0.5 - entry_year)",
            traits="continuous random_censoring dependent_censoring non_positivity"
            " no_censoring_hazard",
        ),
    },
    "censoring_dependence": {
        "none": Level(),
        "covariate": Level(
            "censoring: {log_hazard: 2*x2 - 1.1}",
            traits="dependent_censoring",
            excludes="no_censoring_hazard",
        ),
    },
    "missing": {
        "none": Level(weight=5),
        **{
            name: Level(f"missing_values: {{x1: {probability}}}", table={"missing": "impute"})
            for name, probability in [("mcar", 0.25), ("mar", "0.4*x2"), ("mnar", "0.3*(x1 > 0.5)")]
        },
    },
    "missing_option": {
        "impute": Level(weight=2),
        "indicator": Level(method_options={"missing": "indicator"}),
        "drop": Level(method_options={"missing": "drop"}),
    },
    "shift": {
        "none": Level(weight=6),
        "case_mix": Level(
            "test: {covariates: {x2: {p: 0.75}}}", excludes="single_population source=plasmode"
        ),
        "hazard": Level(
            "constants: {offset: 0}\ntest: {constants: {offset: -0.4}}",
            term="offset",
            traits="outcome_shift",
            excludes="single_population",
        ),
    },
    "source": {
        "simulated": Level(weight=8),
        "plasmode": Level(derive_data=derive_plasmode_data),
        "pilot": Level(derive_data=derive_pilot_data, traits="single_population nonlinear non_aft"),
    },
    # The remaining features configure the checks, not the population.
    "table": {
        "test_file": Level(weight=3),
        "subsamples": Level(),
        "export": Level(traits="single_population", excludes="truncation"),
        "splits": Level(traits="single_population"),
        "cross_validation": Level(traits="single_population", weight=0.5),
        "leave_one_group_out": Level(traits="single_population", weight=0.2),
    },
    "transformation": {
        "sign": Level(),
        "units": Level(),
        "row_order": Level(),
        "column_order": Level(weight=0.5),
        "level_names": Level(excludes="category=none"),
    },
    "sizes": {"one": Level(weight=3), "six": Level()},
    "method": {
        **{name: Level() for name in FAST_METHODS},
        **{name: Level(weight=0.1) for name in SLOW_METHODS},
    },
    "metrics": {
        "brier": Level(weight=2),
        "calibration": Level(),
        "utility": Level(),
        "integrated": Level(weight=0.5),
        "antolini": Level(excludes="competing", weight=0.1),
    },
}
