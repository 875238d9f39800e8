# yaml-language-server: $schema=design.schema.json
description: >-
  Tuned networks against tuned regressions, over eight kinds of effect and 100 to 50,000 patients.
seed: 2012040
replicates: 8

data:
  n_test: 4000
  covariates:
    x: {distribution: normal, count: 6}
  baseline: {distribution: weibull, shape: 1.5, scale: 1}
  censoring: {distribution: exponential, proportion: 0.3}

vary:
  effect:
    few linear:
      log_hazard: 0.8*x1 - 0.5*x2
    many weak linear:
      log_hazard: 0.2*(x1 - x2 + x3 - x4 + x5 - x6)
    additive curves:
      log_hazard: 0.4*x1**2 + 0.8*sin(1.5*x2) + 0.4*x3
    products:
      log_hazard: 0.5*x1 + 0.6*x1*x2 - 0.5*x3*x4
    a three-way product:
      log_hazard: 0.6*x1*x2*x3 + 0.4*x4
    a bump in two:
      log_hazard: 2.5*exp(-(x1**2 + (x2 - 0.5)**2)/2) + 0.3*x3
    a bend along a mixture:
      log_hazard: 0.8*abs(x1 + x2 - x3) + 0.3*x4
    joint thresholds:
      log_hazard: 1.5*(x1 > 0)*(x2 > 0) - 1.5*(x3 > 0)*(x4 < 0)
  n_train: [100, 500, 2500, 50000]

methods:
  - true_model
  - cox
  - cox_splines
  - mlp_fs
  - rbf_fs
