"""diagnostics.csv: the distribution over replicates of each method's numerical diagnostics."""

import numpy as np
import pandas as pd

from nnsurv_sim.core import columns as schema
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.records import DIAGNOSTIC
from nnsurv_sim.results.statistics import estimate_mean
from nnsurv_sim.results.tables import make_table_from_rows


def make_diagnostics_table(fits: Fits) -> pd.DataFrame:
    """Return a row per scenario, method and diagnostic that has a finite value in some fit."""
    names = sorted(name for name in fits.columns if name.startswith(DIAGNOSTIC))
    rows = []
    for name in names:
        values = np.where(np.isfinite(fits[name]), fits[name], np.nan)
        moments = estimate_mean(values)
        for s, m in np.argwhere(moments.n).tolist():
            measures = moments.mean[s, m], np.nanmedian(values[s, m]), moments.mcse[s, m]
            rows.append((s, m, name.removeprefix(DIAGNOSTIC), *measures, int(moments.n[s, m])))
    labelled = [(s, (fits.plan.labels[m], *row)) for s, m, *row in sorted(rows)]
    return make_table_from_rows(fits.plan.scenarios, labelled, schema.DIAGNOSTICS)
