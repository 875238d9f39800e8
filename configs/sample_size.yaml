# yaml-language-server: $schema=design.schema.json
# nnsurv-sim size configs/sample_size.yaml --target "calibration_slope >= 0.9"
description: >-
  How many patients Cox regression needs with twelve correlated covariates, four of which have no
  effect.
seed: 2012030
replicates: 200

data:
  n_train: 500 # for `run`; `size` chooses its own
  covariates:
    x: {distribution: normal, count: 12}
  correlation: {structure: exchangeable, rho: 0.2}
  log_hazard: 0.3*x1 + 0.3*x2 + 0.2*x3 + 0.2*x4 + 0.1*x5 + 0.1*x6 - 0.2*x7 - 0.2*x8
  baseline: {distribution: weibull, shape: 1.5, scale: 1}
  censoring: {distribution: exponential, proportion: 0.5}

methods: [true_model, cox]
metrics: [harrell_c, calibration_slope]
