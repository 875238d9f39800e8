"""A draft of a paper's methods section, generated from the plan, in the order of ADEMP: aims,
data-generating mechanisms, estimands, methods and performance measures.
"""

from nnsurv_sim.report.description.data_generation import describe_data_generation
from nnsurv_sim.report.description.estimands import describe_aims, describe_estimands
from nnsurv_sim.report.description.methods import (
    describe_fitting,
    describe_methods,
    has_missing_values,
)
from nnsurv_sim.report.description.performance import (
    describe_metrics,
    describe_performance_measures,
    describe_replicate_count,
)
from nnsurv_sim.report.description.references import list_references
from nnsurv_sim.report.description.software import describe_software

__all__ = [
    "describe_aims",
    "describe_data_generation",
    "describe_estimands",
    "describe_fitting",
    "describe_methods",
    "describe_metrics",
    "describe_performance_measures",
    "describe_replicate_count",
    "describe_software",
    "has_missing_values",
    "list_references",
]
