"""Each method's accuracy against the true model on simulated data, and on real cohorts."""
