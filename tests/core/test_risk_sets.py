import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.core.risk_sets import build_risk_sets

# Each patient's time, cause and stratum. With so few values, ties and empty strata are common.
PATIENTS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 2)), max_size=12)


@given(PATIENTS, st.booleans())
def test_risk_sets_match_their_definition(patients, is_stratified):
    time, cause, stratum = np.array(patients, np.int64).reshape(-1, 3).T
    is_stratified = is_stratified and len(patients) > 0
    stratum = stratum * is_stratified
    outcomes = Outcomes(time=time.astype(float), cause=cause.astype(np.int8), n_causes=2)
    risk_sets = build_risk_sets(outcomes, stratum if is_stratified else None)
    order, counts = risk_sets.order, risk_sets.count_at_risk()
    assert sorted(order) == list(range(len(patients)))
    assert np.array_equal(risk_sets.time, time[order])
    assert np.array_equal(risk_sets.event, cause[order] == 1)

    for row, last in zip(order[risk_sets.event], risk_sets.find_last_members(), strict=True):
        expected = np.flatnonzero((time >= time[row]) & (stratum == stratum[row]))
        assert sorted(order[last + 1 - counts[last] : last + 1]) == expected.tolist()


def test_tied_events_leave_before_competing_events_and_censorings():
    cause = np.array([1, 0, 2, 1, 0], np.int8)
    outcomes = Outcomes(time=np.array([3.0, 3, 3, 5, 1]), cause=cause, n_causes=2)
    assert build_risk_sets(outcomes).order.tolist() == [3, 1, 2, 0, 4]
