# yaml-language-server: $schema=design.schema.json
description: >-
  A marker is missing for nobody, for 30% at random, or mostly for the young. The scenarios share
  their patients, and differ only in what is hidden. The effects are made up for this example.
seed: 1
replicates: 200

data:
  n_train: 300
  n_test: 1000
  covariates:
    age: {distribution: normal, mean: 60, sd: 10}
    marker: normal
    treated: bernoulli
  correlation: {structure: exchangeable, rho: 0.5, covariates: [age, marker]}
  log_hazard: 0.03*(age - 60) + 0.7*marker - 0.5*treated
  censoring: {distribution: exponential, proportion: 0.4}

vary:
  gaps:
    complete: {}
    at_random: {missing_values: {marker: 0.3}}
    by_age: {missing_values: {marker: 0.1 + 0.4*(age < 60)}}

methods:
  - true_model    # sees every value
  - cox           # imputes, as every method does by default
  - {method: cox, label: indicator, missing: indicator}
  - {method: cox, label: complete_cases, missing: drop}
  - cox_splines
  - rbf_fs
metrics: [harrell_c, ipa, calibration_slope]
