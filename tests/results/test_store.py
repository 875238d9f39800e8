import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.results import store as store_module
from nnsurv_sim.results.directory import StudyDirectory
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.records import Records
from nnsurv_sim.results.store import Store
from nnsurv_sim.results.summary import make_tables
from nnsurv_sim.results.tables import write_csv

FORMAT_1 = Path(__file__).parent / "format1"


def make_records(*replicates):
    rows = [
        {"key": "k", "replicate": r, "status": 1, "message": "", f"x{r % 2}": r / 3}
        for r in replicates
    ]
    return [Records.from_rows(rows, 0.0)]


def read_replicates(store):
    return sorted(r for table in store.read() for r in table["replicate"].to_pylist())


def test_newer_format_is_rejected(tmp_path, monkeypatch):
    plan = json.loads((FORMAT_1 / "plan.json").read_text())
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        StudyDirectory(tmp_path).load_plan_if_valid()
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "FORMAT_VERSION", 99)
        Store(tmp_path).add(make_records(1))
    with pytest.raises(InputError, match="format 99"):
        read_replicates(Store(tmp_path))


def test_duplicates_count_once(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    directory = StudyDirectory(tmp_path)
    once = make_tables(Fits.load(directory.load_plan(), directory.store))
    for path in directory.store.list_files():
        shutil.copy(path, path.with_name("0" * 8 + path.name[8:]))
    twice = make_tables(Fits.load(directory.load_plan(), directory.store))
    pd.testing.assert_frame_equal(once.summary, twice.summary)
    directory.store.compact()
    assert len(read_replicates(directory.store)) == len(once.replicates)


def test_read_returns_all_rows_during_concurrent_compaction(tmp_path):
    store = Store(tmp_path)
    for replicate in range(1, 6):
        store.add(make_records(replicate))
    reader = store.read()
    tables = [next(reader)]
    Store(tmp_path).compact()
    tables += reader
    assert {r for table in tables for r in table["replicate"].to_pylist()} == {1, 2, 3, 4, 5}


def test_failed_merge_loses_no_rows(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.add(make_records(1))
    store.add(make_records(2))
    monkeypatch.setattr(store_module, "write_atomically", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.compact()
    assert read_replicates(store) == [1, 2]


def test_file_count_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_MERGED_BYTES", 700)  # so that merges give several files
    store = Store(tmp_path)
    for replicate in range(100):
        store.add(make_records(replicate))
    assert len(store.list_files()) < 20
    assert read_replicates(store) == list(range(100))


def test_csv_escapes_spreadsheet_formulas(tmp_path):
    table = pd.DataFrame({"=A1": ["=1+1", "@x", 'a,"b"', -2], "number": [-1.5, 0, 1, 2]})
    write_csv(table, tmp_path / "t.csv")
    reloaded = pd.read_csv(tmp_path / "t.csv")
    assert reloaded["'=A1"].tolist() == ["'=1+1", "'@x", 'a,"b"', "-2"]
    assert reloaded["number"][0] == -1.5
