# yaml-language-server: $schema=design.schema.json
description: >-
  The three covariate structures of the nine designs, by three sample sizes and three censoring
  rates. Harrell's C rises with censoring, so compare censoring rates by uncensored_c.
seed: 2012010
replicates: 200

data:
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: bernoulli, p: 0.5}
    x3: {distribution: normal, mean: 0, sd: 1}
    x4: {distribution: normal, mean: 0, sd: 1}
  baseline: {distribution: exponential, scale: 1}
  censoring: {distribution: exponential}

vary:
  structure:
    main_effects:
      covariates:
        x1: {distribution: bernoulli, p: 0.5}
        x2: {distribution: normal, mean: 0, sd: 1}
      log_hazard: 1.0*x1 + 0.5*x2
    interactions:
      log_hazard: 1.0*x1 + 0.5*x2 + 0.5*x3 + 0.25*x4 - 1.0*x1*x2 + 1.0*x1*x3 + 0.75*x3*x4
    non_linear:
      log_hazard: 0.5*x2 + 0.25*x3 + 0.5*x3**2 - 1.0*abs(x4)
      baseline: {distribution: weibull, shape: 0.75 + 1.25*x1, scale: 1}
  n_train: [200, 400, 800]
  censoring.proportion: [0.2, 0.45, 0.7]

methods:
  - true_model
  - cox
  - cox_interactions
  - cox_splines
  - mlp_fs
  - mlp_laa
  - mlp_bj
  - rbf_fs
  - rbf_laa
  - rbf_bj
metrics: [harrell_c, uncensored_c]
