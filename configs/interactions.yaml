# yaml-language-server: $schema=design.schema.json
description: >-
  What interactions cost a Cox model that leaves them out, and one that guesses at them.
  The covariates and effects are those of design 2, with the interactions scaled by `strength`.
seed: 2012101
replicates: 1000

data:
  n_train: 200
  n_test: 1000
  covariates:
    x1: {distribution: bernoulli, p: 0.5}
    x2: {distribution: bernoulli, p: 0.5}
    x3: {distribution: normal, mean: 0, sd: 1}
    x4: {distribution: normal, mean: 0, sd: 1}
  constants: {strength: 1}
  log_hazard: x1 + 0.5*x2 + 0.5*x3 + 0.25*x4 + strength*(-x1*x2 + x1*x3 + 0.75*x3*x4)
  baseline: {distribution: exponential, scale: 1}
  censoring: {distribution: exponential, proportion: 0.2}

vary:
  constants.strength: [0, 0.5, 1]
  censoring.proportion: [0.2, 0.7]

methods:
  - true_model
  - cox
  - cox_interactions
  - cox_splines
  - {method: cox, label: cox_true_terms, terms: [x1, x2, x3, x4, x1*x2, x1*x3, x3*x4]}
  - mlp_fs
  - rbf_fs
references: [cox, cox_splines, cox_true_terms, true_model]
