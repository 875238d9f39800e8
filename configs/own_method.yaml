# yaml-language-server: $schema=design.schema.json
description: A method of one's own and a Weibull model from lifelines, against Cox and a network.
seed: 2012030
replicates: 100

data:
  n_train: 300
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: normal, mean: 0, sd: 1}
  log_hazard: 0.7*x1 + 0.5*x2 + 1.5*cos(1.5*x2)
  baseline: {distribution: weibull, shape: 1.2, scale: 1}
  censoring: {distribution: exponential, proportion: 0.3}

methods:
  - true_model
  - cox
  - cox_splines
  - rbf_fs
  - {method: lifelines, label: weibull, fitter: WeibullAFTFitter}
  - {method: python, label: neighbours, source: own_method.py:NearestNeighbours, options: {neighbours: 30}}

metrics: [harrell_c, integrated_brier]
