# yaml-language-server: $schema=design.schema.json
description: >-
  How many intervals the Liestøl-Andersen-Andersen network needs, on the data of designs 3 and 6.
seed: 2012102
replicates: 1000

data:
  n_train: 200
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: bernoulli, p: 0.5}
    x3: {distribution: normal, mean: 0, sd: 1}
    x4: {distribution: normal, mean: 0, sd: 1}
  log_hazard: 0.5*x2 + 0.25*x3 + 0.5*x3**2 - 1.0*abs(x4)
  baseline: {distribution: weibull, shape: 0.75 + 1.25*x1, scale: 1}
  censoring: {distribution: exponential, proportion: 0.2}

vary:
  censoring.proportion: [0.2, 0.7]

methods:
  - true_model
  - cox
  - cox_splines
  - {method: mlp_laa, label: laa_2, intervals: 2}
  - {method: mlp_laa, label: laa_3, intervals: 3}
  - {method: mlp_laa, label: laa_5, intervals: 5}
  - {method: mlp_laa, label: laa_8, intervals: 8}
  - {method: mlp_laa, label: laa_12, intervals: 12}
  - {method: mlp_laa, label: laa_20, intervals: 20}
  - {method: mlp_laa, label: laa_12_proportional, intervals: 12, proportional: true}
metrics: [harrell_c, integrated_brier]
references: [cox, cox_splines, laa_12, true_model]
