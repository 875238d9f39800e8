"""`status`: describe a study's completed, failed and missing fits."""

from collections import Counter

import numpy as np
import pandas as pd

from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.records import CONSTANT_RISK_MESSAGE, METRIC, Status
from nnsurv_sim.runner.slurm import format_ranges

_MAX_LISTED = 10


def format_progress_table(fits: Fits) -> str:
    plan = fits.plan
    order = (Status.OK, Status.NOT_CONVERGED, Status.FAILED, Status.MISSING)
    requested = plan.get_requested_mask()
    counts = {k.name.lower(): (requested & (fits.status == k)).sum(axis=(0, 2)) for k in order}
    table = pd.DataFrame(counts, index=plan.labels).to_string()
    done = f"{np.sum(fits.is_done):,} of {requested.sum():,} fits are done"
    return f"{plan.name}: {'complete' if fits.is_complete else 'incomplete'}; {done}\n{table}"


def list_study_errors(fits: Fits) -> list[str]:
    """Return the reasons for exit status 1."""
    plan = fits.plan
    messages = [
        f"{plan.get_scenario_title(s)}: {plan.labels[m]} failed on every replicate."
        for s, m in fits.find_always_failed()
    ]
    if len(messages) > _MAX_LISTED:
        extra_count = len(messages) - _MAX_LISTED
        remainder = f"{plan.name}: {extra_count} more methods always failed; see summary.csv."
        messages[_MAX_LISTED:] = [remainder]
    if messages:
        messages.append("If the cause is outside the design, fix it and run with --retry-failed.")
    if not fits.is_complete:
        missing = (
            f"{np.sum(fits.is_missing):,} of {plan.get_requested_mask().sum():,} fits are missing"
        )
        if plan.shards:
            shards = format_ranges(fits.find_missing_shards(plan.shards))
            missing += f"; missing shards: {shards} of {plan.shards}"
        messages.append(
            f"{plan.name} is unfinished: {missing}. Run or submit it again to finish it."
        )
    return messages


def summarise_fit_failures(fits: Fits) -> list[str]:
    """Count each method's failed, non-converged and undefined fits, with the commonest message."""
    plan, messages = fits.plan, []
    is_failed = fits.status == Status.FAILED
    is_undefined = np.zeros_like(is_failed)
    for metric in plan.metrics:
        is_undefined |= np.isnan(fits[METRIC + metric.column])
    is_constant = np.zeros_like(is_failed)
    if "message" in fits.columns:
        texts = {text for text in set(fits["message"].flat) if CONSTANT_RISK_MESSAGE in str(text)}
        is_constant = np.isin(fits["message"], list(texts)) if texts else is_constant
    for description, mask in (
        ("was constant", is_constant),
        ("failed", is_failed),
        ("did not converge", fits.status == Status.NOT_CONVERGED),
        ("left a metric undefined", is_undefined & ~is_failed & fits.is_done),
    ):
        for m in np.flatnonzero(mask.any(axis=(0, 2))).tolist():
            reasons = Counter(fits["message"][:, m][mask[:, m]].tolist())
            [(reason, _)] = reasons.most_common(1)
            counts = f"{reasons.total():,} of {np.sum(fits.is_done[:, m]):,} fits"
            qualifier = ", most often" if len(reasons) > 1 else ""
            messages.append(
                f"{plan.name}: {plan.labels[m]} {description} in {counts}{qualifier}: {reason}"
            )
    return messages
