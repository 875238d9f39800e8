from nnsurv_sim.runner import scoring


def test_an_error_in_a_curve_is_recorded_and_the_scores_are_kept(harness, monkeypatch):
    def raise_index_error(*_):
        raise IndexError("a defect")

    design = harness.write_design(replicates=2)
    harness.run_study(design, out=harness.directory / "expected")
    expected = harness.read_csv_files(harness.directory / "expected" / "study")
    monkeypatch.setattr(scoring, "compute_partial_dependence", raise_index_error)
    harness.run_study(design)
    messages = harness.read_table("replicates")["message"].tolist()
    assert messages == ["no partial dependence: IndexError: a defect"] * 4
    assert harness.read_csv_files()["summary.csv"] == expected["summary.csv"]


def test_a_method_without_survival_curves_gets_no_message_about_them(harness):
    harness.run_study(harness.write_design(methods=[harness.write_probe()], replicates=2))
    assert harness.read_table("replicates")["message"].isna().tolist() == [True, True]
