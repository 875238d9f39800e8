# yaml-language-server: $schema=design.schema.json
description: >-
  Relapse, with death in remission as a competing cause. Age raises both hazards, and the marker's
  effect on relapse is U-shaped. The effects are made up for this example.
seed: 1
replicates: 200

data:
  n_train: 400
  n_test: 1000
  covariates:
    treated: bernoulli
    age: {distribution: normal, mean: 60, sd: 10}
    marker: normal
  log_hazard: -0.5*treated + 0.02*(age - 60) + 0.4*marker + 0.3*marker^2
  baseline: {distribution: weibull, shape: 1.2, scale: 12}    # years
  competing:
    death:
      log_hazard: 0.08*(age - 60) + 0.2*treated
      baseline: {distribution: weibull, shape: 2, scale: 10}
  censoring: {distribution: uniform, proportion: 0.3}
  horizon: 5

methods: [true_model, cox, fine_gray, cox_splines, rbf_fs]    # all but fine_gray once per cause
metrics: [harrell_c, auc, ipa, observed_expected, calibration_slope]
