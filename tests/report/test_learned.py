"""The figures and description of a study with real fits, competing risks and missing values."""

import numpy as np
import pytest

from nnsurv_sim import load_study, run_study
from nnsurv_sim.report import description
from nnsurv_sim.report.figures.catalog import plot_scenario_details
from nnsurv_sim.report.figures.effects import select_top_terms
from nnsurv_sim.report.figures.layout import use_report_style
from nnsurv_sim.report.figures.outcomes import plot_kaplan_meier
from nnsurv_sim.report.figures.palette import assign_styles
from nnsurv_sim.report.view import ResultsView

DESIGN = """
replicates: 2
data:
  n_train: 400
  n_test: 300
  covariates: {u: normal, noise: normal}
  log_hazard: 0.7*u**2 - 1
  competing: {death: {log_hazard: -1 + 0*u}}
  missing_values: {noise: 0.2}
methods: [true_model, cox, cox_splines]
metrics: [harrell_c, calibration_slope, net_benefit]
"""


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    (directory / "study.yaml").write_text(DESIGN)
    return ResultsView(
        [run_study(load_study(directory / "study.yaml"), directory, 1, report=False)]
    )


def test_partial_dependence_shows_a_quadratic_effect_that_cox_misses(view):
    with use_report_style():
        figures = {
            d.name: d.figure for d in plot_scenario_details(view, assign_styles(view.labels))
        }
    assert list(figures) == ["effects", "importance", "calibration", "decision_curve"]
    _, fitted, true, _ = figures["effects"].axes[0].collections
    cox, splines, truth, _ = (path[:, 1] for path in (*fitted.get_segments(), *true.get_segments()))
    depths = [min(y[0], y[-1]) - y[len(y) // 2] for y in (cox, splines, truth)]
    assert depths[0] < 0.02
    assert depths[1] == pytest.approx(depths[2], rel=0.3)
    assert list(select_top_terms(view.scenarios[0]).index[:2]) == ["u", "noise"]


def test_competing_causes_are_drawn_as_steps_of_cumulative_incidence(view):
    with use_report_style():
        drawing = plot_kaplan_meier(view)
    event, death, _ = drawing.figure.axes[0].lines
    assert drawing.caption.startswith("Aalen–Johansen")
    assert event.get_drawstyle() == "steps-post"
    assert (np.diff(event.get_ydata()) >= 0).all()
    # With no censoring, nearly everyone has had one cause or the other by the end.
    assert event.get_ydata()[-1] + death.get_ydata()[-1] == pytest.approx(0.98, abs=0.02)


def test_description_covers_imputation_and_competing_risks(view):
    assert "Missing covariate values were imputed" in description.describe_fitting(view)
    assert "Risks are cumulative incidences" in description.describe_fitting(view)
