# yaml-language-server: $schema=design.schema.json
description: >-
  How many patients a network needs before it beats Cox regression, for weak and strong departures
  from a linear model.
seed: 2012020
replicates: 200

data:
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: normal, mean: 0, sd: 1}
    x3: {distribution: normal, mean: 0, sd: 1}
    x4: {distribution: normal, mean: 0, sd: 1}
  constants: {departure: 0.3}
  log_hazard: 0.7*x1 + 0.5*x2 + 0.3*x3 + departure*(x2*x3 + 2*x1*cos(1.5*x4))
  baseline: {distribution: weibull, shape: 1.5, scale: 1}
  censoring: {distribution: exponential, proportion: 0.3}

vary:
  constants.departure: [0.15, 0.3, 0.6]
  n_train: [50, 100, 200, 400, 800, 1600]

methods:
  - true_model
  - cox
  - cox_splines
  - mlp_fs
  - mlp_laa
  - mlp_bj
  - rbf_fs
  - rbf_laa
  - rbf_bj
