import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError

DESIGN = "{file: patients.csv, time: time, event: event, covariates: [x, arm]}"


@pytest.fixture
def patients(tmp_path):
    """100 rows with unique times, in groups of unequal size."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "time": np.arange(1.0, 101),
            "event": np.arange(100) % 5 < 2,
            "x": rng.uniform(0, 2, 100),
            "arm": rng.choice(["a", "b", "c"], 100),
            "family": rng.integers(30, size=100),
        }
    )
    table.to_csv(tmp_path / "patients.csv", index=False)
    return table.set_index("time", drop=False)


def test_splits_are_stratified_and_cover_the_table(make_source, patients):
    source = make_source(DESIGN)
    assert (source.n_train, source.n_test) == (70, 30)
    assert source.horizon == pytest.approx(90.1)
    test_times = []
    for r in range(1, 41):
        train, test = source.build_table(r), source.build_table(r, "test")
        assert (train.event.sum(), test.event.sum()) == (28, 12)
        both = pd.concat([train, test]).sort_values("time")
        np.testing.assert_array_equal(both[["time", "x"]], patients[["time", "x"]])
        test_times += test.time.tolist()
    assert set(test_times) == set(patients.time)


@pytest.mark.parametrize("keys", [{}, {"n_train": 20}, {"group": "family"}])
def test_row_id_identifies_rows_across_splits(make_source, patients, keys):
    source = make_source(DESIGN, **keys)
    for number in (1, 2):
        replicate = source.generate_replicate(number)
        for data in (replicate.train, replicate.test):
            # Time k is in file row k + 1, after the header.
            np.testing.assert_array_equal(data.row_id, data.time + 1)


def test_group_is_never_split(make_source, patients):
    source = make_source(DESIGN, group="family")
    sizes = []
    for r in range(1, 41):
        replicate = source.generate_replicate(r)
        train, test = (set(patients.family[d.time]) for d in (replicate.train, replicate.test))
        assert not train & test
        assert len(replicate.train) + len(replicate.test) == 100
        sizes.append(len(replicate.test))
    assert np.mean(sizes) == pytest.approx(30, abs=2)
    assert source.n_test == pytest.approx(30, abs=2)


def test_a_subsample_comes_from_the_training_rows(make_source, patients):
    full, subsampled = (
        make_source(DESIGN).generate_replicate(2),
        make_source(DESIGN, n_train=20).generate_replicate(2),
    )
    assert (len(set(subsampled.train.time)), subsampled.train.event.sum()) == (20, 8)
    assert set(subsampled.train.time) < set(full.train.time)
    np.testing.assert_array_equal(subsampled.test.time, full.test.time)


def test_a_test_file_is_fixed_and_the_training_file_is_used_whole(make_source, patients, tmp_path):
    (tmp_path / "new.csv").write_text(
        "arm;x;event;time\nc;0,5;1;200\nb;1;0;300\na;2;1;50\na;1,5;0;60\nb;0;1;70"
    )
    source = make_source(DESIGN, test_file="new.csv")
    assert source.build_table(4, "test").values.tolist() == [
        [200, 1, 0.5, 0, 1],
        [300, 0, 1, 1, 0],
        [50, 1, 2, 0, 0],
        [60, 0, 1.5, 0, 0],
        [70, 1, 0, 1, 0],
    ]
    train = source.build_table(4)
    assert (len(train), train.event.sum()) == (100, 40)
    assert train.time.tolist() == patients.time.tolist()
    smaller = make_source(DESIGN, test_file="new.csv", n_train=50)
    assert smaller.build_table(1).time.nunique() == 50
    assert not smaller.build_table(1).equals(smaller.build_table(2))


def test_source_needs_no_file_and_metadata_contain_no_row(make_source, patients, tmp_path):
    source = make_source(DESIGN)
    (tmp_path / "patients.csv").unlink()
    assert pickle.loads(pickle.dumps(source)).build_table(1).equals(source.build_table(1))
    assert not any(f"{x:.6f}"[:-1] in json.dumps(source.metadata) for x in patients.x)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"n_train": 71}, "n_train: is 71, but only 70 rows"),
        ({"test_file": "new.csv"}, "new.csv: column 'arm' holds 'd' in row 2, a level that"),
        ({"test_file": "patients.csv", "group": "family"}, "a group that the training file has"),
        ({"test_file": "new.csv", "test_fraction": 0.2}, "not both"),
        ({"test_fraction": 0.03}, "test_fraction: gives a test set of 3 rows"),
        ({"test_file": "small.csv"}, "test_file: gives a test set of 2 rows"),
        ({"covariates": ["x", "time"]}, "the column 'time' is a covariate too"),
        ({"factors": ["arn"]}, "did you mean 'arm'"),
        ({"file": "absent.csv"}, "there is no file"),
    ],
)
def test_invalid_splits_are_rejected(make_source, patients, tmp_path, keys, message):
    (tmp_path / "new.csv").write_text("arm,x,event,time\nd,0.5,1,200")
    (tmp_path / "small.csv").write_text("arm,x,event,time\na,0.5,1,200\nb,0.7,0,300")
    with pytest.raises(InputError, match=re.escape(message)):
        make_source(DESIGN, **keys)


PLASMODE = """
covariates_from: {file: patients.csv, columns: [x, arm]}
covariates: {treated: {distribution: bernoulli, p: 0.2 + 0.6*arm_a}}
n_train: 20000
log_hazard: x + arm_a - arm_c
censoring: {distribution: exponential, proportion: 0.3}
"""


def test_plasmode_has_real_rows_and_a_known_model(make_source, patients):
    source = make_source(PLASMODE)
    table = source.build_table(1)
    assert list(table) == ["time", "event", "x", "arm_b", "arm_c", "treated"]
    real = set(zip(patients.x, patients.arm == "b", patients.arm == "c", strict=True))
    assert set(zip(table.x, table.arm_b, table.arm_c, strict=True)) == real
    arm_a = 1 - table.arm_b - table.arm_c
    assert table.treated[arm_a == 1].mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(
        source.generate_replicate(1).train_truth.prediction.risk, table.x + arm_a - table.arm_c
    )
    rate = np.exp(patients.x + (patients.arm == "a") - (patients.arm == "c"))
    censored = np.mean(1 / (1 + rate * source.metadata["censoring_scale"]))
    assert censored == pytest.approx(0.3, abs=0.002)


def test_plasmode_names_are_checked_against_the_table(make_source, patients):
    with pytest.raises(InputError, match="did you mean 'arm_b'"):
        make_source(PLASMODE, log_hazard="arm_bb")
