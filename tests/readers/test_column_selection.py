"""Patterns of column names, wide tables, and new patients read with a stored encoding."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.loaded_tables import TableEncoding
from nnsurv_sim.readers.loading import read_new_patients

TABLE = """\
,gene_b,time,Smoker?,gene_a,status,gene_qc,site
1,0.5,1,1,2,1,ok,x
2,1.5,2,0,-99,1,bad,y
3,2.5,3,1,4,0,ok,y
"""


@pytest.mark.parametrize(
    ("overrides", "names"),
    [
        ({"covariates": "gene_*"}, "gene_b gene_a gene_qc_ok"),
        ({"covariates": ["Smoker?", "GENE_*"], "exclude": "*_qc"}, "Smoker? gene_b gene_a"),
        ({"covariates": ["gene_a", "*"], "group": "site"}, "gene_a gene_b Smoker? gene_qc_ok"),
        ({"covariates": "*r?", "factors": "Smok*"}, "Smoker?_1"),
    ],
)
def test_patterns_expand_in_file_order(read_cohort, overrides, names):
    assert read_cohort(TABLE, **overrides).data.covariates.names == tuple(names.split())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"covariates": "snp_*"}, "matches the pattern 'snp_"),
        ({"covariates": "gene_*", "exclude": "gene_cq"}, "`exclude`: unknown column 'gene_cq'"),
        ({"covariates": "gene_*", "factors": "site"}, "unknown covariate 'site'"),
        ({"covariates": "gene_*", "exclude": "*"}, "0 columns are covariates"),
    ],
)
def test_unmatched_pattern_is_rejected(read_cohort, overrides, message):
    with pytest.raises(InputError, match=message):
        read_cohort(TABLE, **overrides)


@pytest.mark.parametrize("name", ["wide.csv", "wide.parquet"])
def test_wide_table_matches_pandas(read_cohort, tmp_path, name):
    values = np.random.default_rng(0).normal(size=(20, 2500)).round(4)
    table = pd.DataFrame(values).add_prefix("gene_").assign(time=np.arange(20), status=1)
    table.index = table.index * 3
    getattr(table, f"to_{name.removeprefix('wide.')}")(tmp_path / name)
    covariates = read_cohort(name=name, covariates="*").data.covariates
    assert covariates.names == tuple(table.columns[:-2])
    np.testing.assert_array_equal(covariates.values, values)


def test_new_patients_are_read_with_the_stored_encoding(read_cohort, tmp_path):
    cohort = read_cohort(
        TABLE, covariates="gene_*", missing_codes={"gene_*": "-99"}, missing="impute"
    )
    encoding = TableEncoding.model_validate_json(cohort.encoding.model_dump_json())
    path = tmp_path / "new.csv"
    path.write_text("id;gene_qc;gene_a;gene_z;gene_b\nP1;ok;-99;0;1,5\nP2;;7;0;\n")
    patients = read_new_patients(path, encoding)
    assert patients.covariates.names == cohort.data.covariates.names
    expected = [[1.5, np.nan, 1], [np.nan, 7, np.nan]]
    np.testing.assert_array_equal(patients.covariates.values, expected)
    assert (patients.row_id.tolist(), patients.identifiers) == ([2, 3], {"id": ["P1", "P2"]})
    path.write_text("gene_qc,gene_a,gene_b\nfair,1,1\n")
    with pytest.raises(InputError, match=r"new\.csv: .*'fair' in row 2, a level that the training"):
        read_new_patients(path, encoding)
