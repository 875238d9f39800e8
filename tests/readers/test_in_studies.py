"""An export with dates, causes and late entry, through the command line."""

import numpy as np
import pandas as pd

from nnsurv_sim.results.plan import Plan


def test_time_unit_reaches_the_plan(harness):
    rng = np.random.default_rng(0)
    x, start = (
        rng.normal(size=80).round(3),
        np.datetime64("2015-01-01") + rng.integers(900, size=80),
    )
    end = start + (31 + rng.exponential(900 * np.exp(-x)).astype(int)).astype("timedelta64[D]")
    table = {"start": start, "enrolled": start + np.timedelta64(30, "D"), "end": end, "x": x}
    table["cause"] = rng.choice(["", "C61", "I21", "J18"], 80, p=[0.3, 0.5, 0.1, 0.1])
    pd.DataFrame(table).to_csv("export.csv", date_format="%d/%m/%Y")
    harness.write_file(
        "study.yaml",
        """
        replicates: 2
        data:
          file: export.csv
          time: {start: start, end: end, unit: years}
          date_format: "%d/%m/%Y"
          entry: enrolled
          event: cause
          event_value: C61
          censored_value: [""]
          other_codes: competing
          covariates: "*"
        methods: [cox]
        metrics: [{metric: brier, times: [2]}]
        """,
    )
    result = harness.run_study("study.yaml")
    plan = Plan.load(harness.output_directory / "study" / "plan.json")
    assert plan.scenarios[0].facts.time_unit == "years"
    assert "times in years" in result.output
    assert harness.read_table("summary")["mean"].notna().all()
