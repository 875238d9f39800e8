"""Covariates and dropped rows that reveal the outcome are rejected; strong predictors are not."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError

ROW_COUNT = 400


def make_cohort(log_hazard_ratio=0.5, seed=0):
    rng = np.random.default_rng(seed)
    stage = rng.integers(2, size=ROW_COUNT)
    event_time = rng.exponential(np.exp(-log_hazard_ratio * stage))
    censoring_time = rng.uniform(0.2, 1.5, ROW_COUNT)
    return pd.DataFrame(
        {
            "time": np.minimum(event_time, censoring_time).round(5),
            "status": (event_time <= censoring_time).astype(int),
            "stage": stage,
            "noise": rng.random(ROW_COUNT).round(4),
        }
    )


LEAKS = {
    "cause of death": lambda d: np.where(d.status, np.where(d.noise < 0.5, "lung", "heart"), ""),
    "autopsy of some": lambda d: d.noise.where((d.status == 1) & (d.noise < 0.4)),
    "score of survivors": lambda d: d.noise.where(d.status == 0),
    "vital status with errors": lambda d: d.status ^ (d.noise < 0.03),
    "cause or alive": lambda d: np.where(d.status, (d.noise * 30).astype(int).astype(str), "none"),
    "zero for survivors": lambda d: d.status * (1 + d.noise),
    "place of some deaths": lambda d: np.where(d.status & (d.noise < 0.7), "hospice", "home"),
    "follow-up in other units": lambda d: d.time * 365.25,
    "follow-up in whole months": lambda d: np.floor(d.time * 12),
    "logarithm of follow-up": lambda d: -np.log(d.time),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_leaking_covariate_is_rejected_until_declared(read_cohort, leak):
    table = make_cohort()
    table["x"] = LEAKS[leak](table)
    settings = {"missing": "impute", "factors": ["x"] * (leak == "cause or alive")}
    with pytest.raises(InputError, match=r"'x' reveals the outcome: .*\d+.*`known_at_baseline`"):
        read_cohort(table.to_csv(index=False), **settings)
    assert len(read_cohort(known_at_baseline="x", **settings).data) == ROW_COUNT


def test_message_has_the_counts_in_a_test_file(read_cohort, tmp_path):
    table = make_cohort(seed=1)
    table.assign(x=table.noise.where(table.status == 1)).to_csv(tmp_path / "test.csv")
    events, others = table.status.sum(), ROW_COUNT - table.status.sum()
    counts = (
        f"observed in {events} of the {events} rows with the event and 0 of the {others} others"
    )
    with pytest.raises(InputError, match=f"^test_file: .*{counts}"):
        read_cohort(
            make_cohort().rename(columns={"noise": "x"}).to_csv(),
            missing="impute",
            test_file=tmp_path / "test.csv",
        )


@pytest.mark.parametrize("column", ["noise", "time"])
@pytest.mark.parametrize("status", [0, 1])
def test_dropping_nearly_all_of_one_outcome_is_rejected(read_cohort, column, status):
    table = make_cohort()
    table[column] = table[column].mask((table.status == status) & (table.noise > 0.03))
    with pytest.raises(
        InputError, match=rf"dropping rows .* selected by their outcome.* {column} "
    ):
        read_cohort(table.to_csv(), covariates="noise", missing="drop")


@pytest.mark.parametrize("log_hazard_ratio", [2, 3, 5])
def test_strong_honest_predictor_is_accepted(read_cohort, log_hazard_ratio):
    for seed in range(5):
        table = make_cohort(log_hazard_ratio, seed)
        table["x"] = table.noise.where(table.noise < 0.3 + 0.4 * table.stage)
        cohort = read_cohort(table.to_csv(), covariates=["stage", "x"], missing="impute")
        assert len(cohort.data) == ROW_COUNT


def test_covariates_and_outcomes_on_different_rows(read_cohort):
    table = make_cohort()
    by_visit = pd.concat([table[["stage"]], table[["time", "status"]]])
    for missing in ("error", "drop", "impute"):
        with pytest.raises(InputError, match="covariates and outcomes are on different rows"):
            read_cohort(by_visit.to_csv(), covariates="stage", missing=missing)


def test_condition_that_is_unknown_for_all_survivors_is_rejected(read_cohort):
    table = make_cohort()
    table["cause"] = LEAKS["cause of death"](table)
    with pytest.raises(InputError, match=r"^where: .*unknown in \d+ of the \d+ censored rows"):
        read_cohort(table.to_csv(), covariates="stage", where='cause != "lung"')
    cohort = read_cohort(covariates="stage", where='is_missing(cause) or cause != "lung"')
    assert len(cohort.data) == (table.cause != "lung").sum()
