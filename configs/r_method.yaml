# yaml-language-server: $schema=design.schema.json
description: A method written in R (mgcv's additive Cox model), beside the built-in splines and a network.
seed: 2012031
replicates: 100

data:
  n_train: 300
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: normal, mean: 0, sd: 1}
    x3: {distribution: normal, mean: 0, sd: 1}
  log_hazard: 0.7*x1 + 0.5*x2 + cos(1.5*x3)
  baseline: {distribution: weibull, shape: 1.2, scale: 1}
  censoring: {distribution: exponential, proportion: 0.3}

methods:
  - true_model
  - cox
  - cox_splines
  - rbf_fs
  - {method: r, label: gam, source: mgcv.R, options: {k: 5}}

metrics: [harrell_c, ipa]
