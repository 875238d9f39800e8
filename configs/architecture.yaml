# yaml-language-server: $schema=design.schema.json
description: >-
  What the shape of a Faraggi-Simon network and its training change, on the data of design 3.
seed: 2012103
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

methods:
  - true_model
  - cox
  - cox_splines
  - mlp_fs
  - {method: mlp_fs, label: no_hidden_layer, hidden: []}
  - {method: mlp_fs, label: plain_inputs, derive_inputs: false}
  - {method: mlp_fs, label: units_2, hidden: [2]}
  - {method: mlp_fs, label: units_4, hidden: [4]}
  - {method: mlp_fs, label: units_16, hidden: [16]}
  - {method: mlp_fs, label: two_layers, hidden: [8, 4]}
  - {method: mlp_fs, label: tanh, activation: tanh}
  - {method: mlp_fs, label: logistic, activation: logistic}
  - {method: mlp_fs, label: relu, activation: relu}
  - {method: mlp_fs, label: conjugate_gradient, optimizer: conjugate_gradient}
  - {method: mlp_fs, label: gradient_descent, optimizer: gradient_descent}
  - rbf_fs
  - {method: rbf_fs, label: centers_5, centers: 5}
  - {method: rbf_fs, label: centers_10, centers: 10}
  - {method: rbf_fs, label: centers_50, centers: 50}
  - {method: rbf_fs, label: centers_all, centers: all}
references: [cox, cox_splines, mlp_fs, rbf_fs, true_model]
