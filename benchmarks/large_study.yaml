description: 1,000 scenarios of 1,000 replicates each, to measure the store and the tables.
replicates: 1000

data:
  n_train: 200
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: normal}
  constants: {beta: 0.5}
  log_hazard: x1 + beta*x2
  baseline: {distribution: exponential, scale: 1}
  censoring: {distribution: exponential, proportion: 0.2}

vary:
  n_train: [100, 120, 140, 160, 180, 200, 220, 240, 260, 280]
  censoring.proportion: [0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55]
  constants.beta: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]

methods: [true_model, cox]
